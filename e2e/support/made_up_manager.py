"""A manager for the dashboard's tests: the view's own reads, over caches that the test fills."""

import asyncio
import threading
import zlib

from aiohttp import web

from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.api.view import POD_HEADER, RUN, WORKER
from fleetqueue.visibility.server import reads
from fleetqueue.visibility.server.replies import StatusError, hang_up
from fleetqueue.visibility.watch_cache.cache import WatchCache

MARKUP = "<img src=x onerror=alert(1)><b id=injected>"
CREATED = "2026-01-01T00:00:00Z"


def a_run(job, state="Pending", **status):
    timeline = [{"time": CREATED, "event": "Submitted", "message": status.get("reason", "")}]
    return RUN.new(
        f"ml/run-{zlib.crc32(job.encode())}",
        metadata={"uid": job, "creationTimestamp": CREATED, "labels": {"owner": f"of-{job}"}},
        spec={"job": {"kind": "Job", "name": job}, "queue": "q", "pods": 1, "priority": 0},
        status={"state": state, "timeline": timeline, **status},
    )


def a_worker(name, **status):
    status = {"health": "Ready", "drainState": "Idle", "runs": 1, **status}
    return WORKER.new(name, metadata={"uid": name}, status=status)


def a_borrowing_queue():
    def flavors(**amounts):
        return [{"name": "a100", "resources": [{"name": "nvidia.com/gpu", **amounts}]}]

    return CLUSTER_QUEUE.new(
        "research",
        metadata={"uid": "research"},
        spec={"cohortName": "all", "resourceGroups": [{"flavors": flavors(nominalQuota=8)}]},
        status={"flavorsReservation": flavors(total="12", borrowed="4")},
    )


class Manager:
    def __init__(self):
        self.caches = {r.plural: WatchCache(r) for r in (RUN, WORKER, CLUSTER_QUEUE)}
        self.down, self.slow, self.forbidden = False, False, set()
        self.answers = {"gpuusages": {"items": []}}
        """By the last part of the path: a body, a function of the query, or a StatusError."""
        self.printed = {}
        """By run, pod and attempt: the log so far, which is followed for ever."""
        self.lines = ["epoch 1"]
        """The log of each run that `cut_off` names."""
        self.cut_off = {}
        """By run, whether its worker is unreachable."""
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        app = web.Application()
        app.router.add_get("/apis/{group}/{version}/{plural}", self._read)
        for rest in ("{plural}", "{plural}/{name}", "runs/{name}/{plural:quota}"):
            app.router.add_get(f"{RUN.root}/namespaces/{{namespace}}/{rest}", self._read)
        app.router.add_get(RUN.root + "/namespaces/ml/{plural}/{name}/log", self._log)
        app.router.add_get("/api/v1/namespaces/ml", self._namespace)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        self._wait(self._runner.setup())
        self._wait(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def put(self, *objects):
        for obj in objects:
            self._loop.call_soon_threadsafe(self.caches[f"{obj['kind'].lower()}s"].put, obj)

    def remove(self, run):
        self._loop.call_soon_threadsafe(self.caches["runs"].remove, f"ml/{run['metadata']['name']}")

    def close(self):
        self._wait(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _namespace(self, _):
        return web.json_response({"metadata": {"name": "ml"}})

    async def _read(self, request):
        plural = request.match_info["plural"]
        while self.slow and request.query.get("limit") != "1":  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        try:
            if self.down:
                raise StatusError(503, "the operator is restarting")
            if plural in self.forbidden and "namespace" not in request.match_info:
                raise StatusError(403, f"cannot list {plural}")
            if plural in self.caches:
                return await reads.answer(request, self.caches[plural], ())
            answer = self.answers.get(request.path.rpartition("/")[2], {"status": {}})
            if isinstance(answer, StatusError):
                raise answer
            return web.json_response(answer(request.query) if callable(answer) else answer)
        except StatusError as refusal:
            return refusal.response()

    async def _log(self, request):
        name = request.match_info["name"]
        if request.match_info["plural"] == "attempts":
            return web.Response(text=f"the kept log of {name}")
        attempt = request.query.get("attempt", "")
        pods = [pod for run, pod, number in self.printed if (run, number) == (name, attempt)]
        if "list" in request.query:
            items = [{"name": p, "rank": n, "containers": ["main"]} for n, p in enumerate(pods)]
            return web.json_response({"items": items})
        if pods:
            return await self._follow(request, (name, request.query.get("pod", pods[0]), attempt))
        if name not in self.cut_off:
            return web.Response(text=f"\x1b[31mloss 0.25\x1b[0m\n{MARKUP}\n")
        if self.cut_off[name]:
            await asyncio.sleep(3)  # as when the request meets the silent link
            return StatusError(503, 'Worker "east" cannot give the log now').response()
        response = web.StreamResponse(headers={POD_HEADER: "the-pod"})
        await response.prepare(request)
        await response.write("\n".join(self.lines).encode())
        while not self.cut_off[name]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        hang_up(request)
        return response

    async def _follow(self, request, which):
        response, sent = web.StreamResponse(headers={POD_HEADER: which[1]}), 0
        await response.prepare(request)
        while True:
            rest = self.printed[which][sent:]
            sent += len(rest)
            await response.write(rest)
            await asyncio.sleep(0.05)
