"""Other makers' agents, driven headless inside their sandbox profiles."""
