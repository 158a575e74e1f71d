"""A PostgreSQL server of the tests' own, on a socket in a temporary directory."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

MISSING = "PostgreSQL is not installed; on Debian, `apt-get install postgresql`"


def programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    return Path(found).resolve().parent if found else None


class Server:
    def __init__(self, directory, settings):
        self._directory, self._data = directory, directory / "data"
        self._settings = {"listen_addresses": "", "unix_socket_directories": directory, **settings}
        self._numbers = itertools.count()
        # It refuses to run as root.
        self._as = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        if self._as:
            os.chown(directory, 65534, 65534)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=admin", "--encoding=UTF8")

    def start(self):
        options = " ".join(f"-c {name}='{value}'" for name, value in self._settings.items())
        self._run("pg_ctl", "start", f"--log={self._directory}/log", f"--options={options}")

    def stop(self):
        """As in a crash."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self, options=""):
        """Returns its URL."""
        name = f"history{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://admin@/{database}?host={self._directory}"

    def _run(self, program, *arguments):
        command = programs() / program, f"--pgdata={self._data}", *arguments
        environment = {"LC_ALL": "C", "PATH": os.defpath}
        subprocess.run(
            command, check=True, capture_output=True, cwd="/", env=environment, **self._as
        )


@contextmanager
def running(**settings):
    with tempfile.TemporaryDirectory(prefix="fleetqueue-postgresql-") as directory:
        server = Server(Path(directory), settings)
        try:
            server.start()
            yield server
        finally:
            server.stop()
