"""Reservations for jobs that wait, backfill around them, and the forecast of starts."""
