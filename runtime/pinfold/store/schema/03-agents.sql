ALTER TABLE sessions ADD COLUMN charter TEXT NOT NULL DEFAULT 'null';   -- JSON

ALTER TABLE sessions ADD COLUMN parent TEXT NOT NULL DEFAULT '';        -- the session whose child it is

CREATE INDEX sessions_by_parent ON sessions (parent);
