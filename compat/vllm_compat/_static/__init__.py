"""Tools that read source and never run it. The runtime does not import them."""
