"""What the fleet view shows, as pure functions of the objects that the operator caches."""
