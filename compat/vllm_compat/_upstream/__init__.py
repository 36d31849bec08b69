"""Facts about releases, read from their source and cached. No verdicts, and nothing is run."""
