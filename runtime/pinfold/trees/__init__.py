"""Lasting file trees: whose they are, and who may mount them."""
