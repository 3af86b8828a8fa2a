"""Markdown pages that agents share: a file tree with an index."""
