"""One sandbox for all the processes that pytest-xdist starts."""

import fcntl
import functools
from contextlib import contextmanager
from pathlib import Path

from e2e.support.cluster import Cluster
from e2e.support.manifests import GPU
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE

GPUS = 128
"""On each node, so that only quota holds a job back, however many teams share it."""


class FileLock:
    """A lock that can be shared. Without a path, it is nobody else's and never waits."""

    def __init__(self, path):
        self._file = path and path.open("a")

    def take(self, mode):
        if self._file:
            fcntl.flock(self._file, mode)

    def release(self):
        self.take(fcntl.LOCK_UN)

    @contextmanager
    def held(self, mode):
        self.take(mode)
        try:
            yield
        finally:
            self.release()


class Locks:
    def __init__(self, directory):
        self.directory = directory
        self.turn = FileLock(directory and directory / "turn.lock")
        self.setup = FileLock(directory and directory / "setup.lock")
        self.users = FileLock(directory and directory / "users.lock")

    @staticmethod
    @functools.cache
    def of(config):
        is_worker = hasattr(config, "workerinput")
        return Locks(Path(config.option.basetemp).parent if is_worker else None)


def common_directory(request, name):
    """Return a path that is the same in every process."""
    own = request.getfixturevalue("tmp_path_factory").getbasetemp()
    return (Locks.of(request.config).directory or own) / name


@contextmanager
def shared(request, provider):
    """Yield True in the process that has started the sandbox. It stops it after the last test."""
    locks = Locks.of(request.config)
    with locks.users.held(fcntl.LOCK_SH):
        if provider.sandbox.is_running():
            provider.attach()
            yield False
            return
        with provider:
            yield True
            locks.turn.release()
            locks.users.take(fcntl.LOCK_EX)


def enlarge_nodes(provider):
    status = {"allocatable": {GPU: str(GPUS)}, "capacity": {GPU: str(GPUS)}}
    for worker in (Cluster(provider, name) for name in provider.workers):
        for node in worker.list(NODE):
            worker.patch(NODE, key_of(node), {"status": status}, "/status")
