"""A read-only page of the fleet, served on loopback with the user's own credentials."""

from fleetqueue.dashboard.mirror import Mirror
from fleetqueue.dashboard.server import PortTaken, serve

__all__ = ["Mirror", "PortTaken", "serve"]
