"""Asks nodes or workers to drain or to return, and follows the operator's answers."""

import asyncio
import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleetqueue.admin import AdminError
from fleetqueue.api.names import DRAIN_ANNOTATION
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, NODE
from fleetqueue.drain.members import Member
from fleetqueue.kube import backoff, login
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store

# An operator answers at once, so this long a silence is worth a hint.
SILENCE = 10.0

_UNANSWERED = "no answer yet"
_RESOURCES = {"node": NODE, "cluster": MULTIKUEUE_CLUSTER}


@dataclass(frozen=True)
class Request:
    drain: bool
    kind: str
    names: Sequence[str]
    wait: bool
    timeout: float | None
    kubeconfig: str | None
    context: str | None
    say: Callable[[str], None]

    async def run(self) -> None:
        informer = Informer(Store(_RESOURCES[self.kind], Member.of))
        client = Client(await login.read_kubeconfig("--kubeconfig", self.kubeconfig, self.context))
        try:
            await self._find(client, informer)
            for name in dict.fromkeys(self.names):
                await self._ask(client, informer.store, name)
            if self.wait or self.timeout is not None:
                watch = asyncio.create_task(informer.run(client))
                try:
                    await self._follow(informer.store)
                finally:
                    watch.cancel()
                    await asyncio.wait([watch])
        finally:
            await client.close()

    async def _find(self, client: Client, informer: Informer) -> None:
        """Look up all the names first, so that a typing error changes nothing."""
        try:
            await informer.sync(client)
        except ApiError as error:
            if error.code != 404:
                raise
        known = list(informer.store.summaries)
        for name in self.names:
            if name not in known:
                resource = informer.store.resource
                close = difflib.get_close_matches(name, known, n=1)
                remedy = f"check --context and `kubectl get {resource.plural}`"
                raise AdminError(
                    f'{resource.kind} "{name}" not found; '
                    + (f'did you mean "{close[0]}"?' if close else remedy)
                )

    async def _ask(self, client: Client, store: Store[Member], name: str) -> None:
        if not (self.drain and store.summaries[name].asks):  # RebootRequired stays as it is
            request = {DRAIN_ANNOTATION: "DrainRequired" if self.drain else "Idle"}
            patched = await client.request(
                "PATCH",
                store.resource.path(name),
                body={"metadata": {"annotations": request}},
                content_type="application/merge-patch+json",
            )
            store.remember_updated(patched)
        self._say(name, "asked to drain" if self.drain else "asked to return to service")

    async def _follow(self, store: Store[Member]) -> None:
        changed = asyncio.Event()
        store.listeners.append(lambda *_: changed.set())
        clock = asyncio.get_running_loop().time
        start, shown = clock(), dict.fromkeys(self.names, "")
        try:
            async with asyncio.timeout(self.timeout):
                while self._show(store, shown, patient=clock() - start < SILENCE):
                    await backoff.sleep_unless(changed, 1)
        except TimeoutError:
            left = "".join(f"\n  {self.kind}/{name}: {line}" for name, line in shown.items())
            raise AdminError(f"timed out, and the request stands:{left}") from None

    def _show(self, store: Store[Member], shown: dict[str, str], patient: bool) -> bool:
        """Print what is new, forget the members that are done, and say whether any are left."""
        for name in list(shown):
            member = store.summaries.get(name)
            if member is None:
                raise AdminError(f'{store.resource.kind} "{name}" was deleted')
            if not (member.asks if self.drain else member.asks_for_idle):
                raise AdminError(
                    f"{self.kind}/{name}: someone else changed the request to {member.request!r}"
                )
            line = self._progress(member, patient)
            if line not in (shown[name], _UNANSWERED):
                self._say(name, line)
            shown[name] = line
            if member.stage == ("DrainComplete" if self.drain else "Idle"):
                del shown[name]
                others = (store.summaries.get(other) for other in shown)
                if self.drain and any(other and other.stage == "Waiting" for other in others):
                    self._say(name, f"keeps its slot until `fleetqueue undrain {self.kind} {name}`")
        return bool(shown)

    def _progress(self, member: Member, patient: bool) -> str:
        unanswered = member.since is None if self.drain else member.unavailable
        if unanswered and not patient:
            switch = ", with fleetqueue.drain.nodes on" if self.kind == "node" else ""
            return f"{_UNANSWERED}; is fleetqueue running on this cluster{switch}?"
        if unanswered:
            return _UNANSWERED
        if member.stage == "Waiting" and member.message.startswith("Waiting"):
            return member.message
        return f"{member.stage}: {member.message}" if member.message else member.stage

    def _say(self, name: str, text: str) -> None:
        self.say(f"{self.kind}/{name}: {text}")
