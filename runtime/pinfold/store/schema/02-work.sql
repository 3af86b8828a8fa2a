CREATE TABLE work (
    number INTEGER PRIMARY KEY,                 -- the order of arrival, which no clock can upset
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    parent TEXT NOT NULL,                       -- the session that made it, if one did
    needs TEXT NOT NULL,                        -- what a worker must have to take it
    state TEXT NOT NULL DEFAULT 'queued',
    epoch INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    delay REAL NOT NULL DEFAULT 0,              -- seconds after `updated` before it may start
    created REAL NOT NULL,
    updated REAL NOT NULL,
    title TEXT NOT NULL,                        -- JSON
    reason TEXT NOT NULL DEFAULT '""',          -- JSON
    progress TEXT NOT NULL DEFAULT '{}'         -- JSON
);

CREATE INDEX work_by_state ON work (kind, state, number);

CREATE INDEX work_by_parent ON work (parent);

CREATE TABLE work_specs (
    id TEXT PRIMARY KEY REFERENCES work (id) ON DELETE CASCADE,
    spec TEXT NOT NULL                          -- JSON
);

CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    call TEXT NOT NULL,                         -- JSON
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    expires REAL NOT NULL,
    witness_id TEXT NOT NULL,
    notified INTEGER NOT NULL DEFAULT 0,
    claimed INTEGER NOT NULL DEFAULT 0,
    person TEXT NOT NULL DEFAULT '""',          -- JSON
    reason TEXT NOT NULL DEFAULT '""',          -- JSON
    body TEXT NOT NULL                          -- JSON
);

CREATE INDEX requests_by_session ON requests (session, state);

CREATE INDEX requests_by_state ON requests (state);
