"""A watch of Runs has no log text, so those who show a failure get the Run once more."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

from fleetqueue.api.view import RUN
from fleetqueue.cli.fleet import attempts
from fleetqueue.dashboard.cache import FleetCache
from fleetqueue.kube.client import ApiError
from fleetqueue.workload.sealing import Seal
from tests.scenarios.test_attempts import Recorded
from tests.table import table


def test_wait_and_the_dashboard_show_the_lines_or_without_the_right_the_rest(capsys):
    with Recorded() as fleet:
        job = fleet.add("train", backoffLimit=0)
        fleet.say(job, "broken")
        fleet["east"].kubelets.end(fleet["east"].pods()[0], "Failed", 7)
        fleet.settle()
        watched = fleet.runs()["train"]
        got = watched | {"status": watched["status"] | {"attempts": fleet.told(job)}}

    async def states(*_):
        yield watched

    for answer, lines in ((got, ["broken"]), (ApiError(403, {}), None)):
        client = SimpleNamespace(get=AsyncMock(side_effect=[answer] * 2))
        session = SimpleNamespace(client=client, states=states)
        asyncio.run(attempts.tell_failure(session, job.workload_key))
        said = capsys.readouterr().err
        assert ("code 7" in said, "| broken" in said) == (True, bool(lines))
        cache = FleetCache(client, "hub", "ml")
        cache._informers["runs"].store.observe("ADDED", watched)
        [attempt] = asyncio.run(cache.attempts(job.workload_key))
        assert (attempt["failure"]["exitCode"], attempt["failure"].get("lastLines")) == (7, lines)
        assert {call.args for call in client.get.await_args_list} == {(RUN, job.workload_key)}


@table(
    "reader, opens",
    {
        "its own": (Seal(b"k" * 64, "ml", "uid"), True),
        "of another namespace": (Seal(b"k" * 64, "nlp", "uid"), False),
        "of a later job": (Seal(b"k" * 64, "ml", "other"), False),
        "after the key was replaced": (Seal(b"n" * 64, "ml", "uid"), False),
    },
)
def test_sealed_text_opens_only_in_its_own_workload(reader, opens):
    bare = {"pod": "p", "reason": "Error"}
    attempt = {"failure": bare | {"lastLines": ["broken"]}}
    sealed = Seal(b"k" * 64, "ml", "uid").closed(attempt)
    assert reader.opened(sealed) == (attempt if opens else {"failure": bare})
