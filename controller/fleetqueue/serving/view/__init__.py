"""The fleet view and Kueue's visibility API, served as aggregated APIs."""

from fleetqueue.serving.view.registration import register, withdraw
from fleetqueue.serving.view.server import FleetView

__all__ = ["FleetView", "register", "withdraw"]
