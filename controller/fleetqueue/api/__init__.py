"""The vocabulary: models, names, conditions, quantities and configuration."""
