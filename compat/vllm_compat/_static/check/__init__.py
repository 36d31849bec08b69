"""Judging declared patches against releases, and locking them."""
