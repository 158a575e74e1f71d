"""`exec`, `port-forward` and `cp`. Only `commands` loads before one is run."""
