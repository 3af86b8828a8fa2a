CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,                    -- JSON
    policy_files TEXT NOT NULL,                 -- JSON
    tool_names TEXT NOT NULL,                   -- JSON
    model_options TEXT NOT NULL DEFAULT '{}',   -- JSON
    title TEXT NOT NULL DEFAULT '""',           -- JSON
    status TEXT NOT NULL DEFAULT 'running',
    reason TEXT NOT NULL DEFAULT '""',          -- JSON
    created REAL NOT NULL,
    updated REAL NOT NULL
);

CREATE INDEX sessions_by_update ON sessions (updated);

CREATE TABLE entries (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    time REAL NOT NULL,
    kind TEXT NOT NULL,
    body TEXT NOT NULL,                         -- JSON
    PRIMARY KEY (session, position)
);
