"""The `fleetqueue` command. Commands import what they need when run, so --help is quick."""

import gc

import click

from fleetqueue.cli import fleet
from fleetqueue.cli.demo import demo
from fleetqueue.cli.drain import drain, evacuate, undrain
from fleetqueue.cli.fleet import history_commands
from fleetqueue.cli.fleet.connect import commands as connect
from fleetqueue.cli.fleet.submit import commands as submit
from fleetqueue.cli.join import doctor, join, leave
from fleetqueue.cli.run import run
from fleetqueue.cli.sandbox import sandbox
from fleetqueue.cli.simulate import simulate
from fleetqueue.cli.takeover import takeover

COLLECTOR_THRESHOLD = 10_000  # imports and parsed JSON make containers by the thousand


@click.group(cls=fleet.Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fleetqueue")
def main() -> None:
    """A multi-cluster batch queue for Kubernetes."""
    gc.set_threshold(COLLECTOR_THRESHOLD)


main.add_command(demo)
main.add_command(drain)
main.add_command(doctor)
main.add_command(evacuate)
main.add_command(join)
main.add_command(leave)
main.add_command(run)
main.add_command(sandbox)
main.add_command(simulate)
main.add_command(takeover)
main.add_command(undrain)
for command in (*fleet.COMMANDS, *submit.COMMANDS, *connect.COMMANDS, *history_commands.COMMANDS):
    main.add_command(command)
