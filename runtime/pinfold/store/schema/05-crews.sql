CREATE INDEX work_by_needs ON work (kind, state, needs, number);

CREATE TABLE crews (
    number INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,                    -- JSON
    name TEXT NOT NULL,                         -- JSON
    tasks INTEGER NOT NULL DEFAULT 0,           -- how many ids it has given out
    turns INTEGER NOT NULL DEFAULT 0,
    tokens INTEGER NOT NULL DEFAULT 0,
    seconds REAL NOT NULL DEFAULT 0,
    UNIQUE (workspace, name)
);

-- What a task has beyond its row of `work`, whose kind is "task:" and the crew's number.
CREATE TABLE crew_tasks (
    number INTEGER PRIMARY KEY REFERENCES work (number) ON DELETE CASCADE,
    crew INTEGER NOT NULL REFERENCES crews (number),
    id TEXT NOT NULL,                           -- JSON
    key TEXT,                                   -- JSON
    label TEXT NOT NULL,                        -- JSON
    assignee TEXT NOT NULL,                     -- JSON
    content TEXT NOT NULL,                      -- JSON
    content_taint TEXT NOT NULL,                -- JSON
    result TEXT NOT NULL DEFAULT 'null',        -- JSON
    result_taint TEXT NOT NULL DEFAULT '[]',    -- JSON
    errors TEXT NOT NULL DEFAULT '[]',          -- JSON
    question TEXT NOT NULL DEFAULT '""',        -- JSON
    replies TEXT NOT NULL DEFAULT '[]',         -- JSON
    started REAL,
    finished REAL,
    cause INTEGER,                              -- the event that led to it
    depth INTEGER NOT NULL,
    chain TEXT NOT NULL                         -- the task or event at the start of its line of causes
);

CREATE INDEX crew_tasks_by_crew ON crew_tasks (crew);

CREATE UNIQUE INDEX crew_tasks_by_id ON crew_tasks (crew, id);

CREATE UNIQUE INDEX crew_tasks_by_key ON crew_tasks (crew, key) WHERE key IS NOT NULL;

CREATE INDEX crew_tasks_by_label ON crew_tasks (crew, label);

CREATE INDEX crew_tasks_by_assignee ON crew_tasks (crew, assignee);

CREATE TABLE crew_events (
    number INTEGER PRIMARY KEY,
    crew INTEGER NOT NULL REFERENCES crews (number),
    key TEXT,                                   -- JSON
    name TEXT NOT NULL,                         -- JSON
    agent_id TEXT NOT NULL,                     -- JSON
    task_id TEXT NOT NULL,                      -- JSON
    label TEXT NOT NULL,                        -- JSON; that of its task, if it has one
    created REAL NOT NULL,                      -- never falls within a crew, so it also gives the order of arrival
    depth INTEGER NOT NULL,
    chain TEXT NOT NULL,                        -- empty if it starts one
    taint TEXT NOT NULL,                        -- JSON
    data TEXT NOT NULL                          -- JSON
);

CREATE INDEX crew_events_by_crew ON crew_events (crew);

CREATE UNIQUE INDEX crew_events_by_key ON crew_events (crew, key) WHERE key IS NOT NULL;

CREATE INDEX crew_events_by_created ON crew_events (crew, created);

CREATE INDEX crew_events_by_name ON crew_events (crew, name, created);

CREATE INDEX crew_events_by_agent_id ON crew_events (crew, agent_id, created);

CREATE INDEX crew_events_by_task_id ON crew_events (crew, task_id, created);

CREATE INDEX crew_events_by_label ON crew_events (crew, label, created);

-- Of the kind "cursor": the last event that a follower dealt with; "chain": its size; "condition": its firings;
-- "spent": the crew's tool calls; "done": an act of a hook that must not be repeated.
CREATE TABLE crew_counters (
    crew INTEGER NOT NULL REFERENCES crews (number),
    kind TEXT NOT NULL,
    name TEXT NOT NULL,                         -- JSON
    value INTEGER NOT NULL,
    PRIMARY KEY (crew, kind, name)
) WITHOUT ROWID;

CREATE TABLE crew_firings (
    crew INTEGER NOT NULL REFERENCES crews (number),
    condition TEXT NOT NULL,                    -- JSON
    subject TEXT NOT NULL,                      -- the task or event that matched
    PRIMARY KEY (crew, condition, subject)
) WITHOUT ROWID;
