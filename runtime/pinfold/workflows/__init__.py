"""Python programs that drive agents."""
