-- The outside content that each session took in, and what its user said. A command job has no row in `sessions`.
CREATE TABLE taint (
    number INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('source', 'prompt')),
    text TEXT NOT NULL                          -- JSON
);
CREATE INDEX taint_by_session ON taint (session);

CREATE TRIGGER taint_goes_with_its_session AFTER DELETE ON sessions BEGIN
    DELETE FROM taint WHERE session = old.id AND (kind = 'prompt' OR old.id NOT IN (SELECT id FROM work));
END;
CREATE TRIGGER taint_goes_with_its_job AFTER DELETE ON work BEGIN
    DELETE FROM taint WHERE session = old.id AND old.id NOT IN (SELECT id FROM sessions);
END;

-- What tainted sessions wrote in file trees.
CREATE TABLE tree_marks (
    folder TEXT NOT NULL,                       -- JSON: the tree, on the host
    path TEXT NOT NULL,                         -- JSON: from the tree's root; a last slash covers all beneath it
    source TEXT NOT NULL,                       -- JSON
    PRIMARY KEY (folder, path)
);

-- A tree as it stood when a session that can write it became tainted. It gives way to marks once that has ended.
CREATE TABLE tree_baselines (
    id TEXT PRIMARY KEY,
    folder TEXT NOT NULL,                       -- JSON
    source TEXT NOT NULL,                       -- JSON
    stamps TEXT NOT NULL                        -- JSON
);
