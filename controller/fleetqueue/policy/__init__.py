"""Pure decisions. Nothing here awaits, logs or reads a clock."""
