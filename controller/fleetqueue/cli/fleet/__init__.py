"""The commands of those who submit jobs. Only `commands` and `options` load before one is run."""

from fleetqueue.cli.fleet.commands import COMMANDS
from fleetqueue.cli.fleet.options import Group

__all__ = ["COMMANDS", "Group"]
