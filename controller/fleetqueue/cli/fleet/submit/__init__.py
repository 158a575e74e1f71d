"""`submit` and `rerun`. Only `commands` loads before one is run."""
