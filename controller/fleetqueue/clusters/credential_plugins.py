"""Tokens from the credential plugins that the administrator has listed in the configuration.

A Secret cannot name a program. Each plugin is bound to one server, so a Secret cannot send its
tokens elsewhere either.
"""

import asyncio
import logging
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import orjson

from fleetqueue.api.config import CredentialPlugin
from fleetqueue.api.times import parse_time
from fleetqueue.clusters.kubeconfig import InsecureKubeconfig
from fleetqueue.kube.client import Endpoint, Unreachable
from fleetqueue.kube.clock import SYSTEM_CLOCK, Clock

log = logging.getLogger(__name__)

TIMEOUT = 30
LONGEST_REUSE = 600
RETRY_AFTER = 5
_REQUEST = {
    "apiVersion": "client.authentication.k8s.io/v1beta1",
    "kind": "ExecCredential",
    "spec": {"interactive": False},
}


class Plugins:
    def __init__(self, listed: Iterable[CredentialPlugin], clock: Clock = SYSTEM_CLOCK) -> None:
        self._by_server = {plugin.server.rstrip("/"): _Tokens(plugin, clock) for plugin in listed}

    def complete(self, endpoint: Endpoint) -> Endpoint:
        """Gives an endpoint that has no credentials its plugin, if it has one."""
        source = self._by_server.get(endpoint.server.rstrip("/"))
        if source is None or endpoint.token or endpoint.certificate:
            return endpoint
        if endpoint.proxy:
            raise InsecureKubeconfig("proxy-url could divert a plugin's token; remove it")
        return replace(endpoint, token_source=source)


class _Tokens:
    """Fetches the next token half-way through the last one's life, without holding requests up."""

    def __init__(self, plugin: CredentialPlugin, clock: Clock) -> None:
        self._plugin, self._clock = plugin, clock
        self._token = self._fault = ""
        self._expires_at = self._fetch_at = 0.0
        self._fetching: asyncio.Task[None] | None = None

    async def __call__(self) -> str:
        if self._fetching is None and self._clock.now() >= self._fetch_at:
            self._fetching = asyncio.create_task(self._fetch())
        if self._fetching and self._clock.now() >= self._expires_at:
            await asyncio.shield(self._fetching)  # a caller's time-out must not end a slow plugin
        if self._clock.now() >= self._expires_at:
            raise Unreachable(self._fault)
        return self._token

    async def _fetch(self) -> None:
        try:
            output, now = await self._run(), self._clock.now()
            self._token, self._expires_at = _credential(output, now)
            self._fetch_at = now + min((self._expires_at - now) / 2, LONGEST_REUSE)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self._fault = f"the credential plugin {self._plugin.command[0]} failed: {cause}"
            self._fetch_at = self._clock.now() + RETRY_AFTER
        finally:
            self._fetching = None

    async def _run(self) -> bytes:
        request = {"KUBERNETES_EXEC_INFO": orjson.dumps(_REQUEST).decode()}
        process = await asyncio.create_subprocess_exec(
            *self._plugin.command,
            env=os.environ | request | self._plugin.env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            output, complaint = await asyncio.wait_for(process.communicate(), TIMEOUT)
        except TimeoutError:
            raise ValueError(f"it did not end in {TIMEOUT} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            # More people can read a MultiKueueCluster's status than the log.
            said = complaint.decode(errors="replace")[-1000:]
            log.warning("The credential plugin %s said: %r", self._plugin.command[0], said)
            raise ValueError(f"it exited with {process.returncode}; see the operator's log")
        return output


def _credential(output: bytes, now: float) -> tuple[str, float]:
    """The token and its expiry. Errors never quote the output."""
    try:
        status = orjson.loads(output)["status"]
        token, expiry = status["token"], status.get("expirationTimestamp")
        expires_at = parse_time(expiry) if expiry else now + 2 * LONGEST_REUSE
        usable = token and token.isascii() and token.isprintable() and expires_at > now
    except (ValueError, LookupError, TypeError, AttributeError):
        usable = False
    if not usable:
        raise ValueError("it printed no ExecCredential with an unexpired status.token")
    return token, expires_at
