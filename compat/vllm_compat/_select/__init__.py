"""Which packs, releases and variants there are, and which of them fit."""
