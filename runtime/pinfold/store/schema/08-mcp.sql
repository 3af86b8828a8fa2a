-- Each MCP tool's definition, as it was first seen or last accepted.
CREATE TABLE mcp_pins (
    server TEXT NOT NULL,
    tool TEXT NOT NULL,                         -- the server's own name for it; '' says that the server has been seen
    definition TEXT NOT NULL,                   -- JSON
    PRIMARY KEY (server, tool)
);
