"""The dashboard in Chromium, on a fleet too large and too unkind to ask of the sandbox.

The command is the real one. It talks to the view's own handlers, whose caches the test fills.
"""

import http.client
import json
import os
import socket
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from e2e.fleet.viewing import followed
from e2e.support.browser import chromium
from e2e.support.commands import Background
from e2e.support.made_up_manager import CREATED, MARKUP, Manager, a_borrowing_queue, a_run, a_worker
from fleetqueue.api.objects import key_of
from fleetqueue.api.times import format_time
from fleetqueue.api.view import GPU_USAGE, QUEUE_USAGE
from fleetqueue.visibility.server.replies import StatusError

UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
UPGRADE["Sec-WebSocket-Key"] = "A" * 22 + "=="
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def manager():
    manager = Manager()
    manager.put(*(a_run(f"sweep-{n}", position=n) for n in (7, 12, 120, 121, 1299)))
    manager.put(a_run(MARKUP, "Running", cluster="east", reason=MARKUP), a_borrowing_queue())
    gpus = {"flavor": "a100", "resource": "nvidia.com/gpu", "nominal": "8", "reserved": "6"}
    manager.put(a_worker("east", capacity=[gpus], drainState="Draining", drainMessage="1 job left"))
    manager.put(a_worker("west", health="Unreachable", reason=MARKUP))
    yield manager
    manager.close()


@pytest.fixture(scope="module")
def command(manager, tmp_path_factory):
    with dashboard_of(manager, tmp_path_factory.mktemp("dashboard")) as command:
        yield command


@contextmanager
def dashboard_of(manager, directory):
    kubeconfig = directory / "kubeconfig"
    document = {
        "current-context": "test",
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "ml"}}
        ],
        "clusters": [{"name": "test", "cluster": {"server": manager.url}}],
        "users": [{"name": "test", "user": {"token": "none"}}],
    }
    kubeconfig.write_text(json.dumps(document))
    with followed(Background("dashboard", "--port", "0", "--kubeconfig", kubeconfig)) as running:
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
    manager.answers["gpuusages"] = {"items": [GPU_USAGE.new("east", status=status)]}
    manager.put(huge := a_run("huge", position=0, unschedulable=True))
    east = page.locator("#workers article").first
    expect(east).to_contain_text("2 of 8 free" + "6 reserved · 4 running" + "2 idle: cordoned")
    east.get_by_role("button", name="1 node").click()
    expect(east.get_by_role("meter", name="GPUs of rack-7")).to_have_attribute(
        "aria-valuenow", "75"
    )
    expect(rows(page).filter(has_text="huge")).to_contain_text("Never fits")
    manager.answers["gpuusages"] = {"items": []}
    manager.remove(huge)
    expect(east).not_to_contain_text("rack-7")


@pytest.fixture
def crowded(browser, tmp_path):
    manager = Manager()
    manager.put(*(a_run(f"sweep-{n}", position=n) for n in range(10_000)))
    with dashboard_of(manager, tmp_path) as command, browser.new_page() as page:
        page.goto(command.url)
        yield page
    manager.close()


def test_ten_thousand_jobs_are_searched_and_scrolled_with_a_screenful_of_rows(crowded):
    page = crowded
    expect(page.get_by_role("grid")).to_have_attribute("aria-rowcount", "10001")
    page.get_by_role("grid").hover()
    page.mouse.wheel(0, 1_000_000)
    expect(rows(page).last).to_contain_text("sweep-9999")
    assert rows(page).count() < 50
    for key in ("Home", "End"):
        page.get_by_role("grid").press(key)
        expect(page.get_by_role("row", selected=True)).to_be_in_viewport(ratio=0.9)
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


@pytest.fixture
def opened(page, manager):
    """Adds a run and follows a link to it."""
    added = []

    def open_run(run):
        added.append(run)
        manager.put(run)
        page.evaluate("key => location.hash = key", key_of(run))
        expect(page.locator("#detail-name")).to_have_text(run["spec"]["job"]["name"])
        return run["metadata"]["name"]

    yield open_run
    for run in added:
        manager.remove(run)


def an_attempt(number, **fields):
    times = {"admittedAt": CREATED, "startedAt": CREATED, "endedAt": "2026-01-01T03:12:00Z"}
    return {"number": number, "cluster": "east", "clusterQueue": "research", **times, **fields}


PREEMPTED = {"reason": "Preempted", "preemptedBy": {"namespace": "ml", "name": "sweep-7"}}
FAILURE = {"pod": "p-1", "exitCode": 137, "reason": "OOMKilled", "lastLines": ["1%\r9%", MARKUP]}


def test_attempts_say_why_each_ended_and_the_log_is_of_the_chosen_pod(page, manager, opened):
    attempts = [an_attempt(1, **PREEMPTED), an_attempt(2, reason="Failed", failure=FAILURE)]
    run = a_run("crashed", "Failed", attempts=attempts)
    name, log = run["metadata"]["name"], page.locator("#log")
    manager.printed |= {(name, "p-0", ""): b"rank 0", (name, "p-1", ""): b"rank 1"}
    manager.printed[name, "old", "1"] = b"saving a checkpoint"
    opened(run)
    last, first = (page.locator("#attempts li").nth(n) for n in range(2))
    expect(last).to_contain_text("Exit code 137 · out of memory")
    expect(last.locator("pre")).to_have_text(f"9%\n{MARKUP}")
    expect(first).to_contain_text("3h 12m · east" + "Made room for ml/sweep-7")
    expect(log).to_have_text("rank 0")
    page.get_by_label("Pod", exact=True).select_option(label="Rank 1 · p-1")
    expect(log).to_have_text("rank 1")
    page.get_by_role("button", name="Log of attempt 1").click()
    expect(log).to_have_text("saving a checkpoint")
    page.get_by_role("searchbox").fill("failed sweep-7")
    expect(rows(page)).to_contain_text(["crashed"])
    first.get_by_role("link").click()
    expect(page.locator("#detail-name")).to_have_text("sweep-7")


def test_the_log_keeps_a_selection_and_redraws_a_progress_bar(page, manager, opened):
    run, log = a_run("progress", "Running"), page.locator("#log")
    which = run["metadata"]["name"], "pod", ""
    manager.printed[which] = b"checkpoint saved\r\n\r10%"
    opened(run)
    expect(log).to_have_text("checkpoint saved\n10%")
    log.dblclick(position={"x": 30, "y": 16})
    manager.printed[which] += b"\r\x1b[K50%\r\x1b[3"
    expect(log).to_have_text("checkpoint saved\n50%")
    manager.printed[which] += b"2m100% \xe2\x96"  # an escape and a character, each cut in two
    expect(log).to_have_text("checkpoint saved\n100%")
    manager.printed[which] += b"\x88\ndone\n"
    manager.put(a_run("progress", "Succeeded"))
    expect(page.locator("#detail-state")).to_have_text("Succeeded")
    expect(log).to_have_text("checkpoint saved\n100% █\ndone")
    assert page.evaluate("getSelection().toString()") == "checkpoint"


def test_a_waiting_job_shows_what_its_team_lacks_and_who_holds_it(page, manager, opened):
    gpus = {"flavor": "a100", "resource": "nvidia.com/gpu"}
    row = gpus | {"nominal": "8", "reserved": "5", "lent": "1", "available": "2", "fit": "Later"}
    holder = {"namespace": "ml", "name": "x", "job": MARKUP, "priority": 0, "since": CREATED}
    status = {
        "clusterQueue": "research",
        "fit": "Later",
        "flavors": [{"name": "a100", "resources": [row | {"requested": "6", "missing": "4"}]}],
        "holders": {
            "total": 2,
            "hidden": 1,
            "items": [holder | {"reserved": [gpus | {"amount": "5"}]}],
        },
        "ahead": {"total": 0, "hidden": 0, "items": []},
    }
    manager.answers["quota"] = {"status": status}
    opened(a_run("waits"))
    quota = page.locator("#quota")
    expect(quota).to_contain_text("4 gpu short")
    expect(quota.get_by_role("row").last.get_by_role("cell")).to_have_text(["81 lent", *"526"])
    expect(quota.get_by_role("listitem")).to_contain_text(MARKUP + "5 gpu · a100")
    expect(quota).to_contain_text("1 job in namespaces that you may not see.")
    manager.put(a_run("waits", "Running"))
    expect(quota).to_be_hidden()
    del manager.answers["quota"]


def test_more_tabs_follow_a_log_than_a_browser_has_connections(browser, command, manager):
    manager.put(run := a_run("popular", "Running"))
    manager.printed[run["metadata"]["name"], "pod", ""] = b"epoch 1"
    with browser.new_context() as shared:
        for _ in range(7):
            tab = shared.new_page()
            tab.goto(f"{command.url}#{key_of(run)}")
            expect(tab.locator("#log")).to_have_text("epoch 1")
    manager.remove(run)


def sticks_out(page):
    """What scrolls sideways, or lies beyond the window."""
    return page.evaluate(
        """[...document.querySelectorAll("html, .page, .table, #detail, #detail-body, .top")]
        .filter((e) => e.scrollWidth > e.clientWidth
            || e.getBoundingClientRect().right > innerWidth)
        .map((e) => e.id || e.tagName)"""
    )


@pytest.mark.parametrize("width", [360, 1280])
def test_a_long_name_keeps_its_end_and_back_closes_the_job(page, manager, width):
    page.set_viewport_size(PHONE | {"width": width})
    name = "llama-finetune-with-a-name-as-long-as-kubernetes-allows-lr-0042"
    manager.put(run := a_run(name, "Running", cluster="a-worker-with-a-long-name", reason=name * 3))
    page.get_by_role("searchbox").fill("llama")
    expect(page.get_by_text("-lr-0042", exact=True)).to_be_in_viewport(ratio=1)
    assert sticks_out(page) == []
    rows(page).click()
    expect(page.locator("#detail-name")).to_be_in_viewport(ratio=1)
    assert sticks_out(page) == []
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    expect(rows(page)).to_be_visible()
    page.get_by_role("link", name="Fleet", exact=True).click()
    expect(page.locator("#workers")).to_be_in_viewport()
    assert sticks_out(page) == []
    manager.remove(run)


def test_a_job_that_has_gone_is_said_to_have(page, manager, opened):
    opened(run := a_run("brief"))
    manager.remove(run)
    expect(page.locator("#detail-notice")).to_contain_text("This job has been deleted")
    page.reload()
    expect(page.locator("#detail-notice")).to_contain_text("that this link names does not exist")


def test_a_slow_manager_is_not_taken_for_an_empty_one_and_a_team_sees_its_queue(browser, tmp_path):
    slow = Manager()
    slow.slow, slow.forbidden = True, {"runs", "workers", "clusterqueues", "gpuusages"}
    quota = {"flavor": "a100", "resource": "nvidia.com/gpu", "nominal": "8", "reserved": "2"}
    status = {"clusterQueue": "ours", "active": True, "quotas": [quota | {"lent": "6"}]}
    slow.answers["queueusages"] = {"items": [QUEUE_USAGE.new("ml/q", status=status)]}
    with dashboard_of(slow, tmp_path) as command, browser.new_page() as page:
        page.goto(f"{command.url}#ml/unknown")
        expect(page.locator("#scope")).to_have_text("test · namespace ml")
        expect(page.locator("#empty")).to_have_text("Reading the jobs…")
        expect(page.locator("#workers")).to_have_text("Reading the workers…")
        expect(page.locator("#detail-notice")).to_be_empty()
        slow.slow = False
        expect(page.locator("#empty")).to_contain_text("No jobs yet")
        expect(page.locator("#queues")).to_contain_text("2 / 8" + "6 lent")
    slow.close()


def test_the_history_is_searched_paged_and_opened(page, manager):
    def archived(job):
        spec = {"job": {"kind": "Job", "name": job}, "run": {"name": "gone"}, "submitter": MARKUP}
        status = an_attempt(1, reason="Failed", failure=FAILURE, gpuHours=25.6)
        return {"metadata": {"namespace": "ml", "name": job}, "spec": spec, "status": status}

    def search(query):
        if "job" in query:
            return {"items": [archived("new")] * (query["job"] == "n*"), "metadata": {}}
        older = query.get("continue") == "token"
        metadata = {} if older else {"continue": "token"}
        return {"items": [archived("old" if older else "new")], "metadata": metadata}

    manager.answers |= {"attempts": search, "old": archived("old")}
    listed = page.locator("#history-rows").get_by_role("link")
    page.keyboard.press("3")
    page.get_by_role("button", name="Show older attempts").click()
    expect(listed).to_contain_text([f"newml · {MARKUP}", "old"])
    listed.last.click()
    expect(page.locator("#attempts")).to_contain_text("Exit code 137")
    expect(page.locator("#log")).to_have_text("the kept log of old")
    page.keyboard.press("Escape")
    expect(listed.last).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("n\n")
    expect(listed).to_have_count(1)
    page.set_viewport_size(PHONE)
    assert sticks_out(page) == []
    manager.answers["attempts"] = StatusError(501, "No database is configured; set one")
    page.reload()
    expect(page.locator("#history-end")).to_have_text("No database is configured; set one.")


def test_usage_is_charted_in_its_own_buckets_and_read_with_the_keyboard(page, manager):
    def item(team, day, hours, lost=0):
        start = f"2026-01-0{day}T{'12' if day == 1 else '00'}:00:00Z"
        return {
            "group": {"team": team},
            "start": start,
            "gpuHours": hours,
            "preemptedGPUHours": lost,
        }

    window = {"since": "2026-01-01T12:00:00Z", "until": "2026-01-04T12:00:00Z", "step": 86400}
    items = [item("nlp", 1, 12), item("nlp", 3, 24, 18), item(MARKUP, 3, 36)]
    manager.answers["gpuhours"] = window | {"items": items, "warnings": ["Some are missing"]}
    page.get_by_role("link", name="Usage").click()
    expect(page.locator("#usage-totals dd")).to_have_text(["72", "1", "18 25%"])
    expect(page.get_by_text("Some are missing.")).to_be_visible()
    expect(page.locator("#usage-table tbody tr")).to_have_text(["nlp3650%18", f"{MARKUP}3650%0"])
    heights = page.locator("#chart-used .column").evaluate_all(
        "columns => columns.map((column) => [...column.children].map((i) => i.style.height))"
    )
    assert heights == [["20%"], [], ["40%", "60%"], []]
    page.locator("#chart-used .plot").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".tip li")).to_have_text(["nlp24", f"{MARKUP}36", "Total60"])
    page.set_viewport_size(PHONE)
    assert sticks_out(page) == []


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
        ({}, 101),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 101),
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
    connection.request("GET", "/channel", headers=UPGRADE | headers)
    assert connection.getresponse().status == code
    connection.close()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can open a socket as another user")
def test_another_user_of_the_machine_is_refused(command):
    address = urlsplit(command.url)
    connection = http.client.HTTPConnection(address.netloc, timeout=30)
    connection.sock = socket.socket()
    os.fchown(connection.sock.fileno(), 65534, -1)
    connection.sock.connect((address.hostname, address.port))
    connection.request("GET", "/channel", headers=UPGRADE)
    assert connection.getresponse().status == 403
    connection.close()


def test_the_page_says_when_it_is_stale_and_catches_up(page, manager, command):
    page.set_viewport_size(PHONE)
    page.get_by_role("searchbox").fill("meanwhile")
    manager.down = True
    expect(page.get_by_role("alert")).to_contain_text("The operator is restarting. Retrying.")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("status")).to_have_text("Stale")
    manager.put(a_run("meanwhile"))
    manager.down = False
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(rows(page)).to_have_count(1)
    command.process.terminate()
    expect(page.get_by_role("alert")).to_contain_text("command has stopped")


@pytest.mark.parametrize("width", [360, 1280])
def test_the_timeline_tells_a_promise_from_a_likely_start_and_from_none(browser, tmp_path, width):
    def hours(number):
        return format_time(time.time() + 3600 * number)

    def waits(name, certainty, start, end):
        times = {"estimatedStart": hours(start), "estimatedEnd": hours(end)}
        return a_run(
            name, position=start, estimate={"certainty": certainty, "cluster": "east"}, **times
        )

    manager = Manager()
    manager.put(
        a_run("old", "Running", cluster="east", estimatedEnd=hours(1)),
        a_run("endless", "Running", cluster="west"),
        waits("large", "Reserved", 1, 2),
        waits("later-with-a-very-long-name-17", "Likely", 2, 3),
        a_run("stuck", position=3, estimate={"certainty": "Unknown", "message": MARKUP}),
    )
    with closing(manager), dashboard_of(manager, tmp_path) as command:
        page = browser.new_page(viewport={"width": width, "height": 740})
        page.goto(command.url)
        expect(rows(page).get_by_text("within 1h")).to_be_visible(visible=width > 700)
        page.get_by_role("link", name="Timeline").click()
        east = page.get_by_role("region", name="east")
        expect(east.get_by_role("listitem")).to_contain_text(
            ["limit in 1h", "within 1h", "in about 2h"]
        )
        lane, promised = (east.locator(c).first.bounding_box() for c in (".lane", ".promised"))
        assert (promised["x"] - lane["x"]) / lane["width"] == pytest.approx(0.25, abs=0.02)
        expect(page.get_by_role("region", name="west")).to_contain_text("no time limit")
        expect(page.get_by_role("region", name="Start unknown")).to_contain_text(MARKUP)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        east.get_by_role("link", name="large").click()
        expect(page.locator("#detail-facts")).to_contain_text("on east. Only a higher priority")
        page.close()
