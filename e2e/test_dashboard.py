"""The dashboard in Chromium, on a fleet too large and too unkind to ask of the sandbox.

The command is the real one. It talks to the view's own handlers, whose caches the test fills.
"""

import asyncio
import http.client
import json
import os
import socket
import sys
import threading
import zlib
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from playwright.sync_api import expect

from e2e.fleet.viewing import started
from e2e.support.browser import chromium
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.api.view import GPU_USAGE, POD_HEADER, RUN, WORKER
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
        self.down, self.gpu_usages = False, []
        self.lines = ["epoch 1"]
        """The log of each run that `cut_off` names."""
        self.cut_off = {}
        """By run, whether its worker is unreachable."""
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        app = web.Application()
        app.router.add_get("/apis/{group}/{version}/{plural}", self._read)
        app.router.add_get(RUN.root + "/namespaces/{namespace}/{plural}/{name}", self._read)
        app.router.add_get(RUN.root + "/namespaces/ml/runs/{name}/log", self._log)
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

    async def _read(self, request):
        try:
            if self.down:
                raise StatusError(503, "the operator is restarting")
            if request.match_info["plural"] == GPU_USAGE.plural:
                return web.json_response({"items": self.gpu_usages})
            return await reads.answer(request, self.caches[request.match_info["plural"]], ())
        except StatusError as refusal:
            return refusal.response()

    async def _log(self, request):
        name = request.match_info["name"]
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


@pytest.fixture(scope="module")
def manager():
    manager = Manager()
    manager.put(*(a_run(f"sweep-{n}", position=n) for n in range(1, 10_000)))
    manager.put(a_run(MARKUP, "Running", cluster="east", reason=MARKUP), a_borrowing_queue())
    gpus = {"flavor": "a100", "resource": "nvidia.com/gpu", "nominal": "8", "reserved": "6"}
    manager.put(a_worker("east", capacity=[gpus], drainState="Draining", drainMessage="1 job left"))
    manager.put(a_worker("west", health="Unreachable", reason=MARKUP))
    yield manager
    manager.close()


@pytest.fixture(scope="module")
def command(manager, tmp_path_factory):
    kubeconfig = tmp_path_factory.mktemp("dashboard") / "kubeconfig"
    document = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": manager.url}}],
        "users": [{"name": "test", "user": {"token": "none"}}],
    }
    kubeconfig.write_text(json.dumps(document))
    arguments = [sys.executable, "-m", "fleetqueue", "dashboard", "--port", "0"]
    with started(SimpleNamespace(kubeconfig=kubeconfig), arguments) as running:
        yield SimpleNamespace(url=running.prints(r"http://\S+")[0], process=running.process)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, command):
    page, faults = browser.new_page(viewport={"width": 1600, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith(command.url) or faults.append(r.url))
    page.goto(command.url)
    expect(page.get_by_role("status")).to_have_text("Live")
    yield page
    page.close()
    assert faults == []


def rows(page):
    return page.locator("#rows").get_by_role("row")


def test_workers_and_queues_show_their_health_use_and_borrowing(page):
    east, west = page.locator("#workers article").all()
    expect(east.get_by_role("meter")).to_have_attribute("aria-valuenow", "75")
    expect(east).to_contain_text("Draining")
    expect(east).to_contain_text("1 job left")
    expect(west).to_contain_text("Unreachable")
    expect(page.locator("#queues")).to_contain_text("12 / 8" + "4 borrowed")


def test_gpus_are_shown_by_flavor_and_node_and_a_job_that_never_fits_stands_out(page, manager):
    idle = [{"reason": "Cordoned", "message": "cordoned", "gpus": 2}]
    row = {"flavor": "a100", "resource": "nvidia.com/gpu", "total": 8, "idle": idle}
    row |= {"reserved": 6, "running": 4, "other": 0, "free": 2}
    status = {"flavors": [row], "nodes": [row | {"name": "rack-7"}]}
    manager.gpu_usages = [GPU_USAGE.new("east", status=status)]
    manager.put(huge := a_run("huge", position=0, unschedulable=True))
    east = page.locator("#workers article").first
    expect(east).to_contain_text("2 of 8 free" + "6 reserved · 4 running" + "2 idle: cordoned")
    east.get_by_role("button", name="1 node").click()
    expect(east.get_by_role("meter", name="GPUs of rack-7")).to_have_attribute(
        "aria-valuenow", "75"
    )
    expect(rows(page).filter(has_text="huge")).to_contain_text("Never fits")
    manager.gpu_usages = []
    manager.remove(huge)
    expect(east).not_to_contain_text("rack-7")


def test_ten_thousand_jobs_are_searched_and_scrolled_with_a_screenful_of_rows(page):
    expect(page.get_by_role("grid")).to_have_attribute("aria-rowcount", "10001")
    page.get_by_role("grid").hover()
    page.mouse.wheel(0, 1_000_000)
    expect(rows(page).last).to_contain_text("sweep-9999")
    assert rows(page).count() < 50
    page.get_by_role("searchbox").fill("PENDING owner=of-sweep-777")
    expect(rows(page)).to_have_count(11)
    page.get_by_role("button", name="Running").click()
    expect(page.get_by_text("No job matches.")).to_be_visible()


def test_the_table_is_live(page, manager):
    page.get_by_role("searchbox").fill("newcomer")
    manager.put(a_run("newcomer"))
    expect(rows(page)).to_contain_text(["Pending"])
    manager.put(a_run("newcomer", "Starting", cluster="west"))
    page.get_by_role("button", name="Waiting").click()
    expect(rows(page)).to_contain_text(["Startingwest"])
    page.get_by_role("button", name="Running").click()
    manager.put(a_run("newcomer", "Running", cluster="west"))
    expect(rows(page)).to_contain_text(["Runningwest"])
    manager.remove(a_run("newcomer"))
    expect(rows(page)).to_have_count(0)


def test_the_keyboard_finds_opens_and_closes_a_job(page):
    page.keyboard.press("/")
    page.keyboard.type("sweep-12")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#detail-name")).to_have_text("sweep-120")
    page.keyboard.press("End")
    expect(page.locator("#detail-name")).to_have_text("sweep-1299")
    expect(page.get_by_role("row", selected=True)).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.get_by_role("grid")).to_be_focused()


def test_names_messages_and_logs_stay_text(page):
    rows(page).first.click()
    expect(page.locator("#log")).to_have_text(f"loss 0.25\n{MARKUP}\n")
    for place in ("#rows", "#workers", "#detail-name", "#detail-reason", "#timeline"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("#injected")).to_have_count(0)


@pytest.mark.parametrize("state", ["Running", "Failed"])
def test_a_log_that_breaks_off_is_marked_kept_and_resumed(page, manager, state):
    run = a_run(f"cut-{state.lower()}", state, cluster="east")
    name, log, source = run["metadata"]["name"], page.locator("#log"), page.locator("#log-source")
    manager.lines, manager.cut_off[name] = ["epoch 1"], False
    manager.put(run)
    page.get_by_role("searchbox").fill(run["spec"]["job"]["name"])
    expect(rows(page)).to_have_count(1)
    rows(page).click()
    expect(log).to_have_text("epoch 1")
    expect(source).to_have_text("the-pod")

    manager.cut_off[name] = True
    expect(source).to_have_text("The log broke off. Retrying.")
    expect(source).to_have_text('Worker "east" cannot give the log now. Retrying.')
    expect(log).to_have_text("epoch 1")

    manager.lines, manager.cut_off[name] = ["epoch 1", "epoch 2"], False
    expect(log).to_have_text("epoch 1\nepoch 2")
    expect(source).to_have_text("the-pod")
    manager.remove(run)


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="Light").click()
    page.reload()
    assert background() == light


@pytest.mark.parametrize(
    "headers, code",
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example:80"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused(command, headers, code):
    connection = http.client.HTTPConnection(urlsplit(command.url).netloc, timeout=30)
    connection.request("GET", "/updates", headers=headers)
    assert connection.getresponse().status == code
    connection.close()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can open a socket as another user")
def test_another_user_of_the_machine_is_refused(command):
    address = urlsplit(command.url)
    connection = http.client.HTTPConnection(address.netloc, timeout=30)
    connection.sock = socket.socket()
    os.fchown(connection.sock.fileno(), 65534, -1)
    connection.sock.connect((address.hostname, address.port))
    connection.request("GET", "/updates")
    assert connection.getresponse().status == 403
    connection.close()


def test_the_page_says_when_it_is_stale_and_catches_up(page, manager, command):
    page.get_by_role("searchbox").fill("meanwhile")
    manager.down = True
    expect(page.get_by_role("alert")).to_contain_text("the operator is restarting")
    expect(page.get_by_role("status")).to_have_text("Stale")
    manager.put(a_run("meanwhile"))
    manager.down = False
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(rows(page)).to_have_count(1)
    command.process.terminate()
    expect(page.get_by_role("alert")).to_contain_text("command has stopped")
