-- A run and each of its stages is a row of `work`. This holds what runs are looked up by.
CREATE TABLE workflow_runs (
    id TEXT PRIMARY KEY REFERENCES work (id) ON DELETE CASCADE,
    line TEXT NOT NULL,                         -- the first of the runs that continue one another
    place TEXT NOT NULL,                        -- JSON: the workspace and the file
    owed TEXT NOT NULL                          -- the session that has yet to learn how it ended
);
CREATE INDEX workflow_runs_by_line ON workflow_runs (line);
CREATE INDEX workflow_runs_by_place ON workflow_runs (place);
CREATE INDEX workflow_runs_by_owed ON workflow_runs (owed);

CREATE TABLE workflow_log (
    number INTEGER PRIMARY KEY AUTOINCREMENT,   -- a reader's cursor, so never used twice
    run TEXT NOT NULL REFERENCES workflow_runs (id) ON DELETE CASCADE,
    time REAL NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,                         -- JSON
    data TEXT NOT NULL                          -- JSON
);
CREATE INDEX workflow_log_by_run ON workflow_log (run, number);
