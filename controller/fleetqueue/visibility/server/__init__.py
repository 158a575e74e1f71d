"""Serves the fleet view as aggregated APIs."""
