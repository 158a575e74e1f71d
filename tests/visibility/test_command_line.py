import asyncio
import json
import os
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from click.testing import CliRunner

from fleetqueue.api import view
from fleetqueue.cli import main
from fleetqueue.cli.fleet import logs, printing, quota, user, why
from fleetqueue.cli.fleet.session import Failure
from fleetqueue.cli.fleet.submit import creation, image_job
from fleetqueue.kube.client import ApiError, Unreachable
from fleetqueue.visibility import runs
from tests.builders import a_workload
from tests.table import table


def a_kubeconfig(path, name, port, user=None, **context):
    document = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        "clusters": [{"name": name, "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": name, "user": {"token": name, **(user or {})}}],
    }
    (path / name).write_text(json.dumps(document))
    return str(path / name)


async def test_the_first_kubeconfig_sets_the_context_as_for_kubectl(tmp_path, monkeypatch):
    files = a_kubeconfig(tmp_path, "test", 1, namespace="ml"), a_kubeconfig(tmp_path, "live", 2)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    for asked, want in {None: ("test", "ml", "1"), "live": ("live", "default", "2")}.items():
        found = await user.connect(None, asked)
        await found.client.close()
        assert (found.context, found.namespace, found.client.configuration.host[-1]) == want


SAVED = table(
    "save",
    {
        "with a byte-order mark": lambda document: yaml.dump(document).encode("utf-8-sig"),
        "by PowerShell": lambda document: yaml.dump(document, line_break="\r\n").encode("utf-16"),
        "as JSON with tabs": lambda document: json.dumps(document, indent="\t").encode(),
    },
)


@SAVED
async def test_a_kubeconfig_is_read_however_it_was_saved_and_paths_start_at_it(tmp_path, save):
    path = tmp_path / a_kubeconfig(tmp_path, "test", 1, namespace="ml")
    document = json.loads(path.read_text())
    document["users"][0]["user"] = {"tokenFile": "token"}
    (tmp_path / "token").write_text("from-file")
    path.write_bytes(save(document))
    found = await user.connect(str(path), None)
    await found.client.close()
    assert found.namespace == "ml"
    assert found.client.configuration.api_key == {"BearerToken": "Bearer from-file"}


@SAVED
def test_a_job_is_read_however_it_was_saved(tmp_path, save):
    document = {"kind": "Job", "metadata": {"annotations": {"team": "équipe"}}}
    (path := tmp_path / "job").write_bytes(save(document))
    [job] = creation.gather(str(path), (), image_job.JobFlags())
    assert job.obj == document


async def test_a_context_that_impersonates_a_user_acts_as_that_user(tmp_path):
    async def echo(request):
        return web.json_response({"got": [h for h in request.headers.items() if "Imp" in h[0]]})

    who = {"as": "ada", "as-uid": "7", "as-groups": ["ml", "ops"], "as-user-extra": {"a/b": ["c"]}}
    async with RawTestServer(echo) as server:
        found = await user.connect(a_kubeconfig(tmp_path, "test", server.port, who), None)
        async with aclosing(found.client) as client:
            reply = await client.request("GET", "/")
    assert reply["got"] == [
        ["Impersonate-User", "ada"],
        ["Impersonate-Uid", "7"],
        ["Impersonate-Group", "ml"],
        ["Impersonate-Group", "ops"],
        ["Impersonate-Extra-a%2Fb", "c"],
    ]


FAULTS = {
    "no cluster": (["status"], "check that the cluster is up"),
    "a flag before the command": (["--context=typo", "jobs"], '"typo"; its contexts are test'),
    "a bad namespace": (["jobs", "-n", "../x"], "is not a name"),
    "a name that would alter a selector": (["why", "a,b=c"], "is not a name"),
    "an empty selector": (["cancel", "-l", " "], "Name the jobs"),
    "a name without a namespace": (["hold", "-A", "train"], "use -n"),
    "nothing to submit": (["submit"], "Give one file"),
    "a missing file": (["submit", "missing.yaml"], "Cannot read missing.yaml"),
    "a flag that would be ignored": (["submit", "a.yaml", "--gpus", "2"], "--gpus cannot change"),
    "a bad quantity": (["submit", "--image", "i", "--memory", "4GB"], "write it like"),
}


@table("arguments, remedy", FAULTS)
def test_a_fault_is_one_line_with_a_remedy(tmp_path, unused_tcp_port, arguments, remedy):
    environment = {"KUBECONFIG": a_kubeconfig(tmp_path, "test", unused_tcp_port)}
    result = CliRunner().invoke(main, arguments, env=environment)
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    assert remedy in line


@pytest.mark.parametrize("command", [["jobs"], ["status"], ["why", "train"], ["logs", "train"]])
async def test_a_mistyped_namespace_is_not_taken_for_an_empty_one(tmp_path, command):
    async def answer(request):
        if request.path.count("/namespaces/") and not request.query:
            return web.json_response({}, status=404)
        items = [{"metadata": {"name": "vision"}}] * request.path.endswith("/namespaces")
        return web.json_response({"items": items, "metadata": {"resourceVersion": "1"}})

    async with RawTestServer(answer) as server:
        environment = {"KUBECONFIG": a_kubeconfig(tmp_path, "test", server.port)}
        arguments = [*command, "-n", "visoin"]
        result = await asyncio.to_thread(CliRunner().invoke, main, arguments, env=environment)
    assert '"visoin" does not exist in context "test"; did you mean "vision"?' in result.stderr


@pytest.mark.parametrize("text", ["", "a: [", "- a", "kind: Pod", "kind: Job", "\x00"])
def test_a_file_without_a_job_is_refused_by_name(tmp_path, text):
    (path := tmp_path / "job.yaml").write_text(text)
    with pytest.raises(Failure, match=r"job\.yaml"):
        creation.gather(str(path), (), image_job.JobFlags())


def test_a_command_reaches_its_container_as_it_was_typed():
    job = image_job.JobFlags("i").job(["echo $LOCAL", "kill $$ $(PID)"])
    [container] = job.obj["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["echo $LOCAL", "kill $$$$ $$(PID)"]


def test_help_imports_nothing_heavy():
    script = "import sys, fleetqueue.cli as c; c.main(['logs', '-h'], standalone_mode=False)"
    output = subprocess.check_output([sys.executable, "-c", f"{script}; print(*sys.modules)"])
    assert not {b"asyncio", b"aiohttp", b"pydantic", b"rich", b"yaml"} & set(output.split())
    assert b"--follow" in output


def test_the_completion_script_is_printed():
    assert (
        "_FLEETQUEUE_COMPLETE=bash_complete"
        in CliRunner().invoke(main, ["completion", "bash"]).stdout
    )


def test_a_table_in_a_pipe_is_plain_and_whole(capsys):
    printing.Table(["state", "cluster", "reason"]).print(
        [["Running", "", "\x1b]0;x\x07" + "y" * 200]]
    )
    assert capsys.readouterr().out.splitlines() == [
        "STATE     CLUSTER   REASON",
        "Running   -         \\x1b]0;x\\x07" + "y" * 200,
    ]


def test_json_holds_no_control_character(capsys):
    printing.document({"reason": "\x9b2J\x1b"}, "json")
    output = capsys.readouterr().out
    assert output.replace("\n", "").isprintable()
    assert json.loads(output) == {"reason": "\x9b2J\x1b"}


def test_a_log_keeps_its_colours_on_a_terminal_and_no_other_control():
    line = b"\x1b[31mred\x1b[0m\t50%\r\x1b]52;c;x\x07\x1b[2J\xff\n"
    assert logs.for_terminal(line) == "\x1b[31mred\x1b[0m\t50%\r\\x1b]52;c;x\\x07\\x1b[2J\ufffd\n"


async def test_a_followed_log_tells_of_an_outage_and_not_of_quiet_connections_being_closed(
    capsys, monkeypatch
):
    run = view.RUN.new("ml/train", status={"state": "Running"})
    events = [*["closed"] * 9, *[ApiError(503, {"message": "east is away"})] * 6, ApiError(410, {})]

    async def broken():
        raise Unreachable("the connection failed")
        yield

    @asynccontextmanager
    async def open_log(*_):
        if (event := events.pop(0)) != "closed":
            raise event
        yield SimpleNamespace(
            headers={view.POD_HEADER: "pod"}, content=SimpleNamespace(iter_any=broken)
        )

    async def found(*_):
        return run

    monkeypatch.setattr(logs, "STEADY_SECONDS", -1)
    monkeypatch.setattr(logs, "RETRY_SECONDS", 0)
    monkeypatch.setattr(logs, "_when_placed", found)
    session = SimpleNamespace(client=SimpleNamespace(open=open_log), require=found)
    await logs.follow(session, "train", {})
    assert capsys.readouterr().err == "east is away; still trying\n"


@table(
    "reason, advised",
    {"held": ("Deactivated", True), "rejected": ("DeactivatedDueToAdmissionCheck", False)},
)
async def test_why_suggests_release_only_where_that_would_help(capsys, reason, advised):
    workload = a_workload().with_spec(active=False).evicted(reason).build()
    client = SimpleNamespace(get=AsyncMock(return_value=workload.stored))
    session = SimpleNamespace(
        client=client, find=AsyncMock(return_value=runs.describe(workload, None))
    )
    await why.why(session, "train", None)
    assert ("fleetqueue release" in capsys.readouterr().out) == advised


async def test_a_log_that_is_opened_again_repeats_nothing_and_loses_nothing(capsys):
    def stamped(*lines):
        return "".join(f"2030-01-01T00:00:0{n}.000000000Z {text}\n" for n, text in lines).encode()

    openings = [
        ("first", stamped((1, "a"), (2, "b"))),
        ("first", stamped((2, "b"), (3, "c"))),
        ("first", b"unable to retrieve container logs"),
        ("second", b""),
        ("second", stamped((1, "d"))),
    ]
    asked = []

    @asynccontextmanager
    async def open_log(_, options):
        asked.append((options.get("tailLines"), options.get("sinceTime")))
        pod, body = openings.pop(0)

        async def chunks():
            for half in (body[:40], body[40:]):
                yield half

        yield SimpleNamespace(
            headers={view.POD_HEADER: pod}, content=SimpleNamespace(iter_any=chunks)
        )

    session = SimpleNamespace(client=SimpleNamespace(open=open_log))
    reader = logs.Reader(session, view.RUN.new("ml/train"), {"tailLines": "2"})
    while openings:
        await reader.read()
    assert capsys.readouterr() == (
        "a\nb\nc\nd\n",
        "unable to retrieve container logs\nContinuing with pod second\n",
    )
    assert asked == [
        ("2", None),
        (None, "2030-01-01T00:00:02Z"),
        (None, "2030-01-01T00:00:03Z"),
        (None, "2030-01-01T00:00:03Z"),
        (None, None),
    ]


@pytest.mark.parametrize("fit, shown", [("Later", False), ("Never", True)])
async def test_a_job_that_no_node_could_hold_is_not_told_to_wait_for_quota(fit, shown):
    client = SimpleNamespace(request=AsyncMock(return_value={"status": {"fit": fit}}))
    run = view.RUN.new("ml/huge", status={"state": "Pending", "unschedulable": True})
    assert bool(await quota.read(SimpleNamespace(client=client), run)) == shown
