class Unavailable(Exception):
    """The database cannot be used now. The text is one line, and holds no password."""
