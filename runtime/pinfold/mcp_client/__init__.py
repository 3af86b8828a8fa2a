"""Other MCP servers' tools, confined and gated."""
