"""Chat services as a way to prompt and approve."""
