"""`fleetqueue demo`: a dozen jobs on a temporary sandbox."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import click


@click.command()
def demo() -> None:
    """Run a dozen jobs on a local fleet, and cut a worker off."""
    import asyncio

    from rich.console import Console

    from fleetqueue.sandbox import SandboxError, layout, plan, tools
    from fleetqueue.sandbox.demo import story, view
    from fleetqueue.sandbox.handle import Sandbox

    console = Console(highlight=False, soft_wrap=True)
    try:
        tools.install()  # first, because its progress bars need the terminal
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
    os.environ["no_proxy"] = plan.HOST
    console.print(
        f"[bold]fleetqueue demo[/]  [dim]{story.WORKERS + 1} real Kubernetes control planes; "
        "the GPU nodes are simulated[/]"
    )
    start, keep_logs = time.monotonic(), False
    box = Sandbox(Path(tempfile.mkdtemp(prefix="fleetqueue-demo-")))
    try:
        with view.open_view(console) as screen:
            box.up(layout.plain(story.WORKERS), config=story.CONFIG, report=screen.step)
            asyncio.run(story.Story(box, screen).play())
    except SandboxError as error:
        keep_logs = True
        raise click.ClickException(f"{error}\nThe logs are in {box.files.logs}") from None
    finally:
        box.down()
        if not keep_logs:
            shutil.rmtree(box.files.root)
    console.print(
        f"Done in {time.monotonic() - start:.0f} s. "
        "For a fleet that stays up, run [bold]fleetqueue sandbox up[/]."
    )
