"""The governed tools, served over MCP."""
