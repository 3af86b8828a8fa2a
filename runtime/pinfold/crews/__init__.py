"""Many agents at work on one board of tasks and events."""
