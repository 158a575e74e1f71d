"""The database itself. Its functions block, so `archive` calls them in threads."""
