"""Runs `fleetqueue` in a process of its own, forked from one that has done the imports.

They are nine tenths of what a command costs. The walk-throughs also start each command from cold.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TIMEOUT = 600
_FORKS = multiprocessing.get_context("forkserver")
# pytest, because each child imports the parent's main module.
_USED = "cli.fleet.session cli.fleet.printing admin.doctor admin.join sandbox.handle"
_FORKS.set_forkserver_preload(
    ["pytest", *(f"fleetqueue.{name}" for name in _USED.split()), __name__]
)


class Background:
    """As much of a Popen as tests need. Its `stdout` has the standard error too."""

    def __init__(self, *words, env=os.environ, cwd="."):
        reader, writer = _FORKS.Pipe(duplex=False)
        arguments = list(map(str, words)), dict(env), Path(cwd).absolute(), writer
        self._process = _FORKS.Process(target=_main_into_pipe, args=arguments)
        with reader, writer:
            self._process.start()
            self.stdout = os.fdopen(os.dup(reader.fileno()))
        self.terminate = self._process.terminate

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self.stdout.close()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self):
        self._process.join(TIMEOUT)
        return self.returncode


def fleetqueue(*words, stdin=None):
    """Returns a CompletedProcess, with text."""
    words = list(map(str, words))
    with tempfile.TemporaryDirectory() as directory:
        given, *outputs = (Path(directory, str(descriptor)) for descriptor in range(3))
        given.write_text(stdin or "")
        process = _FORKS.Process(target=_main_into_files, args=(words, dict(os.environ), directory))
        process.start()
        try:
            process.join(TIMEOUT)
            assert process.exitcode is not None, f"{words} did not end"
        finally:
            process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, outputs))


def _main_into_files(words, environment, directory):
    for descriptor in range(3):
        os.dup2(os.open(f"{directory}/{descriptor}", os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin = os.fdopen(0)
    tempfile.tempdir = directory  # a forked child runs no exit handler that would clean up
    _main(words, environment)


def _main_into_pipe(words, environment, directory, pipe):
    for descriptor in (1, 2):
        os.dup2(pipe.fileno(), descriptor)
    os.chdir(directory)
    _main(words, environment)


def _main(words, environment):
    from fleetqueue.cli import main

    gc.freeze()  # a collection would copy every page that it shares with its parent
    os.environ.clear()
    os.environ.update(environment)
    main(words, prog_name="fleetqueue")
