"""Instructions that a session loads on demand. They grant nothing."""
