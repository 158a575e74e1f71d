"""Starts, steers and stops a sandbox from synchronous code."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import orjson
from pydantic import BaseModel

from fleetqueue.api.objects import Json
from fleetqueue.kube.client import Endpoint
from fleetqueue.sandbox import SandboxError, pki, programs, tools
from fleetqueue.sandbox.layout import Layout, NodeKind
from fleetqueue.sandbox.plan import HOST, Component, Files, LinkMode, Plan, make_plan
from fleetqueue.sandbox.real import host

DOWN_SECONDS = 15
REPLY_SECONDS = 180
MAX_SOCKET_PATH = 100


class Status(BaseModel):
    ready: bool
    supervisor: int
    processes: dict[str, int | None]
    """Process IDs by name; None for one that has stopped."""
    restarts: dict[str, int]
    links: dict[str, LinkMode]
    stopped_nodes: list[str]


class Sandbox:
    def __init__(self, directory: Path) -> None:
        self.files = Files(directory.resolve())
        self._supervisor: subprocess.Popen[bytes] | None = None

    def up(
        self,
        layout: Layout,
        *,
        nodes: NodeKind = "simulated",
        config: Json | None = None,
        extra_crds: Sequence[Json] = (),
        audit: bool = False,
        bare: bool = False,
        detach: bool = False,
        report: Callable[[str], None] = lambda step: None,
    ) -> None:
        """Returns once a job can be submitted. Unless detached, it ends with this process."""
        if nodes == "real":
            host.check()
        try:
            with self._lock_directory() as lock:
                plan = make_plan(
                    layout,
                    nodes,
                    tools=tools.install(),
                    node_tools=tools.install(tools.NODE_PACKAGES) if nodes == "real" else None,
                    config=config or {},
                    extra_crds=extra_crds,
                    audit=audit,
                    bare=bare,
                )
                self.files.plan.write_text(plan.model_dump_json())
                self._supervisor = supervisor = self._spawn(lock, detach)
            self._follow_start(supervisor, report)
            if detach and supervisor.stdin:
                supervisor.stdin.write(b"detach\n")
                supervisor.stdin.flush()
        except BaseException:
            self._end_supervisor()
            raise

    def down(self) -> bool:
        """Returns when every process is gone, and says whether there were any."""
        running = self.is_running()
        if self._supervisor:
            self._end_supervisor()
        elif running:
            self._ask(do="down")
        deadline = time.monotonic() + DOWN_SECONDS
        while self.is_running():
            if time.monotonic() > deadline:
                raise SandboxError(f"the sandbox did not stop; see {self.files.log('supervisor')}")
            time.sleep(0.05)
        if self.files.lock.exists():
            self.files.remove_state()  # a supervisor that was killed leaves it
        return running

    def is_running(self) -> bool:
        try:
            with self.files.lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    @property
    def plan(self) -> Plan:
        return Plan.model_validate_json(self.files.plan.read_bytes())

    def endpoint(self, cluster: str) -> Endpoint:
        """The administrator's access, which no link interrupts."""
        return pki.read_endpoint(self.files.state / cluster / "admin.kubeconfig", cluster)

    def status(self) -> Status:
        return Status.model_validate(self._ask(do="status"))

    def set_link(self, worker: str, mode: LinkMode) -> None:
        self._ask(do="link", cluster=worker, mode=mode)

    def send_signal(self, cluster: str, component: Component, signum: int) -> None:
        self._ask(do="signal", cluster=cluster, component=component, signal=int(signum))

    def stop(self, cluster: str, component: Component, signum: int = signal.SIGTERM) -> None:
        """Returns when the process has exited."""
        self._ask(do="stop", cluster=cluster, component=component, signal=int(signum))

    def start(self, cluster: str, component: Component, config: Json | None = None) -> None:
        """Returns when it is ready. An operator gets `config`, or else the sandbox's own."""
        self._ask(do="start", cluster=cluster, component=component, config=config)

    def stop_node(self, name: str) -> None:
        self._ask(do="stop node", node=name)

    def start_node(self, name: str) -> None:
        self._ask(do="start node", node=name)

    def load(self, archive: Path) -> list[str]:
        """Gives real nodes the images of an archive, and returns their names."""
        names: list[str] = self._ask(None, do="load", archive=str(archive.resolve()))["images"]
        return names

    @contextmanager
    def _lock_directory(self) -> Iterator[IO[str]]:
        """Lock the directory, and clear it of the last sandbox."""
        files = self.files
        with ExitStack() as held:
            try:
                files.root.mkdir(parents=True, exist_ok=True)
                if not files.lock.exists() and any(files.root.iterdir()):
                    raise SandboxError(f"{files.root} holds other files; choose an empty directory")
                files.root.chmod(0o700)
                lock = held.enter_context(files.lock.open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SandboxError(
                    f"a sandbox is already running in {files.root}; "
                    "stop it with `fleetqueue sandbox down`, or choose another directory"
                ) from None
            except OSError as error:
                raise SandboxError(
                    f"cannot use {files.root}: {error.strerror}; choose another directory"
                ) from None
            files.remove_state()
            shutil.rmtree(files.logs, ignore_errors=True)
            files.state.mkdir(mode=0o700)
            files.logs.mkdir()
            yield lock

    def _spawn(self, lock: IO[str], detach: bool) -> "subprocess.Popen[bytes]":
        # etcd reads flags from the environment, and loopback traffic must not go to a proxy.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("ETCD_")}
        with self.files.log("supervisor").open("ab") as log:
            return subprocess.Popen(
                [*programs.PYTHON, "fleetqueue.sandbox.supervisor", self.files.root],
                cwd=self.files.root,
                env=environment | {"no_proxy": HOST, "NO_PROXY": HOST},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock.fileno()],  # so the lock lasts exactly as long as the supervisor
                # Either way Ctrl-C reaches us alone, and we stop things in order. A session is only
                # for outliving the terminal: Linux shares the CPU evenly among sessions.
                start_new_session=detach,
                process_group=None if detach else 0,
            )

    def _follow_start(
        self, supervisor: "subprocess.Popen[bytes]", report: Callable[[str], None]
    ) -> None:
        for line in supervisor.stdout or ():
            match orjson.loads(line):
                case {"step": step}:
                    report(step)
                case {"error": error}:
                    raise SandboxError(error)
                case {"ready": True}:
                    return
        raise SandboxError(f"the sandbox stopped as it started; see {self.files.log('supervisor')}")

    def _end_supervisor(self) -> None:
        if supervisor := self._supervisor:
            self._supervisor = None
            with supervisor:
                supervisor.terminate()
                try:
                    supervisor.wait(DOWN_SECONDS)
                except subprocess.TimeoutExpired:
                    supervisor.kill()

    def _ask(self, seconds: float | None = REPLY_SECONDS, /, **request: object) -> Json:
        try:
            with socket.socket(socket.AF_UNIX) as connection, self._control_path() as path:
                connection.settimeout(seconds)
                connection.connect(path)
                connection.sendall(orjson.dumps(request))
                connection.shutdown(socket.SHUT_WR)
                reply: Json = orjson.loads(b"".join(iter(lambda: connection.recv(1 << 16), b"")))
        except (OSError, orjson.JSONDecodeError):
            if self.is_running():
                raise SandboxError(
                    f"the sandbox in {self.files.root} is starting or stopping; try again shortly"
                ) from None
            raise SandboxError(
                f"no sandbox is running in {self.files.root}; run `fleetqueue sandbox up`"
            ) from None
        if "error" in reply:
            raise SandboxError(reply["error"])
        return reply

    @contextmanager
    def _control_path(self) -> Iterator[str]:
        control = self.files.control
        if len(bytes(control)) <= MAX_SOCKET_PATH:
            yield str(control)
            return
        directory = os.open(control.parent, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{directory}/{control.name}"
        finally:
            os.close(directory)
