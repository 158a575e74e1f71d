"""A read-only page of the fleet, served on loopback with the user's own credentials."""
