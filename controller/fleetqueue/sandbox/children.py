"""Child processes that cannot outlive this one."""

import asyncio
import ctypes
import os
import signal
import sys
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fleetqueue.sandbox import SandboxError

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

STOP_SECONDS = 30
MAX_BACK_OFF = 30


class Child:
    def __init__(self, name: str, command: list[str], log: Path, **options: Any) -> None:
        """`options` are those of `subprocess.Popen`."""
        self.name = name
        self.log = log
        self.restarts = 0
        self._command = command
        self._options: dict[str, Any] = {"stdin": asyncio.subprocess.DEVNULL} | options
        self._restarting: asyncio.Task[None] | None = None
        self._process: asyncio.subprocess.Process | None = None

    @property
    def pid(self) -> int | None:
        """The process's ID, or None unless it is running."""
        return self._process.pid if self._process and self._process.returncode is None else None

    async def start(self) -> None:
        if self.pid:
            raise SandboxError(f"{self.name} is already running; stop it first")
        parent = os.getpid()

        def die_with_parent() -> None:
            if _prctl:
                _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
            if os.getppid() != parent:  # it died before the request was made
                os._exit(1)

        with self.log.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *self._command,
                stdout=log,
                stderr=log,
                preexec_fn=die_with_parent,
                **self._options,
            )

    def keep_running(self) -> None:
        """Until `stop`, start it again whenever it exits, with a back-off as a kubelet does."""

        async def restart() -> None:
            delay, clock = 0.0, asyncio.get_running_loop().time
            while self._process:
                started = clock()
                await self._process.wait()
                delay = min(delay * 2 + 1, MAX_BACK_OFF) if clock() - started < MAX_BACK_OFF else 1
                await asyncio.sleep(delay)
                self.restarts += 1
                await self.start()

        self._restarting = asyncio.create_task(restart())

    def signal(self, signum: int) -> None:
        if not self.pid:
            raise SandboxError(f"{self.name} is not running; see {self.log}")
        self._send(signum)

    async def stop(self, signum: int) -> None:
        if self._restarting:
            self._restarting.cancel()
            await asyncio.wait([self._restarting])
        if self._process is None:
            return
        self._send(signum)
        self._send(signal.SIGCONT)  # a paused process handles no signal
        try:
            await asyncio.wait_for(self._process.wait(), STOP_SECONDS)
        except TimeoutError:
            self._send(signal.SIGKILL)
            await self._process.wait()
            raise SandboxError(
                f"{self.name} ignored signal {signum} for {STOP_SECONDS} s and was killed; "
                f"see {self.log}"
            ) from None

    def raise_if_exited(self) -> None:
        if self._process and self._process.returncode is not None:
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise SandboxError(
                f"{self.name} exited with status {self._process.returncode}: {last[:300]}; "
                f"see {self.log}"
            )

    def _send(self, signum: int) -> None:
        # Process.send_signal may reap the child behind asyncio's back, which loses its status.
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signum)


async def together(steps: Iterable[Awaitable[object]]) -> None:
    """Like gather, but a failure also ends the other steps, which might start processes."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
