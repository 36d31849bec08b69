"""Collects each place where a plugin touches vLLM."""
