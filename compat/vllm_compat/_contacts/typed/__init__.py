"""Calls and attributes that only types can judge. The types come from the checker ty."""
