"""Wires one operator process."""

from fleetqueue.app.operator import run
from fleetqueue.app.startup import Fatal, Options

__all__ = ["Fatal", "Options", "run"]
