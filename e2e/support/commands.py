"""Runs `fleetqueue` in a process of its own, forked from one that has done the imports.

They are nine tenths of what a command costs. The walk-throughs start it from cold, as users do.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TIMEOUT = 600
_FORKS = multiprocessing.get_context("forkserver")
# pytest, because each child imports the parent's main module.
_FORKS.set_forkserver_preload(
    ["pytest", "fleetqueue.cli.fleet.session", "fleetqueue.admin.manager", "rich.console", __name__]
)


def fleetqueue(*words, stdin=None):
    """Returns a CompletedProcess, with text."""
    words = list(map(str, words))
    with tempfile.TemporaryDirectory() as directory:
        given, *outputs = (Path(directory, str(descriptor)) for descriptor in range(3))
        given.write_text(stdin or "")
        process = _FORKS.Process(target=_main, args=(words, dict(os.environ), directory))
        process.start()
        try:
            process.join(TIMEOUT)
            assert process.exitcode is not None, f"{words} did not end"
        finally:
            process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, outputs))


def _main(words, environment, directory):
    from fleetqueue.cli import main

    for descriptor in range(3):
        os.dup2(os.open(f"{directory}/{descriptor}", os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin = os.fdopen(0)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = directory  # a forked child runs no exit handler that would clean up
    main(words, prog_name="fleetqueue")
