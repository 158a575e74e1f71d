"""The way from an operator to an API server, and all that can go wrong on it."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import orjson

from fleetqueue.api.objects import Resource
from fleetqueue.kube.errors import ApiError, Disconnected, TimedOut, Unreachable
from fleetqueue.kube.transport import Reply
from tests.apiserver.errors import Refused
from tests.apiserver.reads import Watch

LONGEST_STALL = 15
LONGEST_DELAY = 25


@dataclass(eq=False)
class Stream:
    """An open watch."""

    resource: Resource
    watch: Watch
    stalled_until: float = 0
    is_expired: bool = False
    """The events that are held up are lost, and a 410 comes in their place."""
    is_reset: bool = False


class Link:
    """It outlasts the operator's processes, as do the requests that are on their way."""

    def __init__(self, fleet, sender, cluster):
        self.sender, self.cluster = sender, cluster
        self.loss = 0.0
        """The share of requests that meet a fault."""
        self.forbidden = set()
        """The resources that the sender has no rights to."""
        self.streams = []
        self.is_cut = self._is_silent = False
        self.answered_at = 0.0
        self.before_answer = lambda: None
        self._mended = asyncio.Event()
        self._fleet, self._time, self._random = fleet, fleet.time, fleet.random
        self._loop = fleet.time.loop

    def cut(self, *, silently=False):
        """Connections are reset and refused or, if `silently`, nothing comes back."""
        self.is_cut, self._is_silent = True, silently
        self._mended.clear()
        for stream in () if silently else self.streams:
            stream.is_reset = True
            stream.watch.end()

    def mend(self):
        self.is_cut = self._is_silent = False
        self._mended.set()

    def stall(self, stream, seconds=None):
        stream.stalled_until = self._time.now + (seconds or self._random.uniform(0, LONGEST_STALL))

    def expire(self, stream):
        stream.is_expired = True
        stream.watch.end()

    async def send(self, request, timeout):
        """Timers carry the request, since a write lands even if its sender has given up or died."""
        reply = self._loop.create_future()
        timer = self._loop.call_later(timeout, lambda: _fail(reply, TimedOut()))
        fault = self.fault(request)
        self._loop.call_later(self.latency(), self._arrive, request, fault, reply)
        try:
            return await reply
        finally:
            timer.cancel()

    async def watch(self, request, silence, on_open):
        # So it can fall silent only by a fault, and needs no timer until then.
        assert int(request.params["timeoutSeconds"]) < silence, "the server must end a watch first"
        try:
            deadline = self._loop.now + silence
            if self._is_silent:
                async with asyncio.timeout_at(deadline):
                    await self._mended.wait()  # TCP keeps trying
            await self._travel(deadline)
            self._authorize(request)
            routes = self.cluster.routes
            stream = Stream(routes.target(request.path).resource, routes.watch(request))
            self.streams.append(stream)
            try:
                on_open()
                while event := await self._next(stream, self._loop.now + silence):
                    yield 200, orjson.dumps(event)
            finally:
                self.streams.remove(stream)
                stream.watch.end()
        except Refused as error:
            yield error.code, orjson.dumps(error.status)
        except TimeoutError:
            raise TimedOut from None

    @asynccontextmanager
    async def open(self, request):
        """A pod's log."""
        await self._travel()
        try:
            self._authorize(request)
            key = self.cluster.routes.target(request.path).key
            chunks = self.cluster.kubelets.log(key, request.params)
            response = SimpleNamespace(status=200, content=SimpleNamespace(iter_any=chunks))
        except Refused as error:
            raise ApiError(error.code, error.status) from None
        yield response

    async def _next(self, stream, deadline):
        event = await stream.watch.next()
        await asyncio.sleep(self.latency())
        if (left := stream.stalled_until - self._loop.now) > 0 or self._is_silent:
            async with asyncio.timeout_at(deadline):
                if left > 0:
                    self._fleet.fired("a stalled watch", times=event is not None)
                    await asyncio.sleep(left)
                if self._is_silent:
                    await self._mended.wait()
        if stream.is_reset:
            raise Disconnected("the connection was reset")
        if stream.is_expired:
            self._fleet.fired("an expired watch")
            return {"type": "ERROR", "object": Refused(410, "too old resource version").status}
        return event

    def fault(self, request):
        """Its name, or None. A scenario may replace this, to aim at one request."""
        if self.is_cut or not self.loss or self._random.random() >= self.loss:
            return None
        of_writes = (
            () if request.method == "GET" else ("a lost reply", "a lost reply", "a late write")
        )
        return self._random.choice(["a lost request", "a busy server", *of_writes])

    def _arrive(self, request, fault, reply):
        if not self._carries(request, reply):
            return
        if fault == "a late write":
            self._time.later(self.lateness(), self._land_late, request)
            self._give_no_answer(reply)
        elif fault == "a lost request":
            self._fleet.fired(fault)
            self._give_no_answer(reply)
        elif fault == "a busy server":
            self._fleet.fired(fault)
            if not reply.done():
                reply.set_result(Reply(self._random.choice([429, 500, 503]), b""))
        else:
            self._serve(request, partial(self._send_back, request, fault, reply))

    def _land_late(self, request):
        if not self.is_cut:
            self._fleet.fired("a late write")
            self._serve(request, lambda *_: None)

    def _serve(self, request, then):
        def check(status, answer):
            assert status != 422, f"{self.sender}'s write was refused: {answer['message']}"
            then(status, answer)

        try:
            self._authorize(request)
        except Refused as error:
            then(error.code, error.status)
            return
        if request.method == "POST":  # a webhook may take time
            task = self._time.spawn(self.cluster.routes.serve(request, self.sender))
            task.add_done_callback(lambda _: task.cancelled() or check(*task.result()))
        else:
            check(*self.cluster.routes.answer(request, self.sender))

    def _send_back(self, request, fault, reply, status, answer):
        if fault == "a lost reply":
            self._fleet.fired(fault, times=status < 300)
            self._hide_write(request)
            self._give_no_answer(reply)
        else:
            self._loop.call_later(self.latency(), self._deliver, request, reply, status, answer)

    def _deliver(self, request, reply, status, answer):
        if self._carries(request, reply):
            self.before_answer()
            self.answered_at = self._loop.now
            if not reply.done():
                reply.set_result(Reply(status, orjson.dumps(answer)))

    def _carries(self, request, reply):
        if self.is_cut and not self._is_silent:
            _fail(reply, self._refusal())
        return not self.is_cut and not (reply.done() and request.method == "GET")

    def _authorize(self, request):
        if self.forbidden and self.cluster.routes.target(request.path).resource in self.forbidden:
            raise Refused(403, f"{request.path} is forbidden")

    def _hide_write(self, request):
        """What loses a reply often holds up the watch too, so the writer cannot see its write."""
        resource = self.cluster.routes.target(request.path).resource
        for stream in self.streams:
            if stream.resource == resource and self._random.random() < 0.5:
                self.stall(stream)

    async def _travel(self, deadline=None):
        await asyncio.sleep(self.latency())
        if self._is_silent:
            async with asyncio.timeout_at(deadline):
                await asyncio.Event().wait()
        if self.is_cut:
            raise self._refusal()

    def _refusal(self):
        return Unreachable(f"cannot connect to {self.cluster.name}")

    def _give_no_answer(self, reply):
        """The client repeats a request whose connection was dropped, and no other."""
        if failure := self._random.choice([Disconnected, Disconnected, Unreachable, None]):
            _fail(reply, failure("the connection failed"))

    def lateness(self):
        return self._random.uniform(1, LONGEST_DELAY)

    def latency(self):
        """Mostly short, and now and then long enough for much to happen in between."""
        return min(0.002 / (1 - self._random.random()), 0.5)


def _fail(reply, error):
    if not reply.done():
        reply.set_exception(error)


class Connection:
    """One Client's Transport."""

    def __init__(self, link):
        self._link, self.is_closed = link, False

    async def send(self, request, timeout):
        return await self._open_link().send(request, timeout)

    def watch(self, request, silence, on_open):
        return self._open_link().watch(request, silence, on_open)

    def open(self, request, _timeout):
        return self._open_link().open(request)

    async def close(self):
        self.is_closed = True

    def _open_link(self):
        if self.is_closed:
            raise Unreachable("the connection was closed")
        return self._link
