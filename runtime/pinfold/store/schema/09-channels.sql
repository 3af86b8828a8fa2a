CREATE TABLE pairings (
    account TEXT NOT NULL,                      -- the channel and its bot, as in telegram:123456
    person TEXT NOT NULL,                       -- the channel's own id for them
    name TEXT NOT NULL,                         -- JSON
    paired REAL NOT NULL,
    session TEXT NOT NULL DEFAULT '',           -- the conversation that their next prompt continues
    terms TEXT NOT NULL DEFAULT '',             -- a digest of the options that it began under
    busy INTEGER NOT NULL DEFAULT 0,            -- a prompt was taken, and has had no reply
    PRIMARY KEY (account, person)
);

CREATE TABLE pairing_codes (
    digest TEXT PRIMARY KEY,
    expires REAL NOT NULL
);

CREATE TABLE pairing_guesses (
    person TEXT PRIMARY KEY,
    wrong INTEGER NOT NULL
);

CREATE TABLE channel_updates (
    account TEXT NOT NULL,
    id TEXT NOT NULL,
    taken REAL NOT NULL,
    PRIMARY KEY (account, id)
);

CREATE TABLE hook_sessions (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL                     -- JSON; as the audit log last named it
);
