"""All that writes to a user's code, pack or lock."""
