-- Each step is also a row of `work`, whose kind is "step:" and the plan's id.
CREATE TABLE plans (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,                    -- JSON
    created REAL NOT NULL,
    body TEXT NOT NULL,                         -- JSON: a plan as in a file, with its schema
    taint TEXT NOT NULL                         -- JSON: what its authors and its steps had taken in
);

CREATE INDEX plans_by_workspace ON plans (workspace);
