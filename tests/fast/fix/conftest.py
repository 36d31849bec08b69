from fixing import toy  # noqa: F401
