"""Agents as files: read, layered, checked and lowered to a frozen form."""
