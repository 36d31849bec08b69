"""Applying patches to the running process."""
