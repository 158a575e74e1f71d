"""A backlog of jobs that differ costs no writes while it waits, and each can still be told why."""

from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.scheduler.queue.verdicts import FOR_CAPACITY
from fleetqueue.visibility.server import reasons
from tests.scenarios.lab import Lab
from tests.simulation.manifests import GPU

WAITING = 12
TEAMS = ("vision", "speech")


def writes_for(lab, act):
    """The manager's, by Workload."""
    changes = lab.manager.server.storage.history[WORKLOAD]
    before = len(changes)
    act()
    lab.settle()
    return [key_of(change.new or change.old) for change in changes[before:]]


def shown(lab, name):
    return lab.runs()[name]["status"]["reason"]


def test_a_finish_that_changes_every_cause_rewrites_few_and_the_view_has_each(monkeypatch):
    with Lab({"east": 32, "west": 32}, dict.fromkeys(TEAMS, 16)) as lab:
        lab.run("ends", "east", gpus=31)
        lab.add("theirs", on="west", gpus=30)
        for n in range(WAITING):
            last = lab.send(f"job-{n}", gpus=3 + n, queue=TEAMS[n % 2], labels={"n": str(n)})
        lab.add("theirs-next", on="east", gpus=32)
        assert last.why == FOR_CAPACITY
        assert "insufficient unused quota" in shown(lab, last.name)

        written = writes_for(lab, lambda: lab.end_pods("ends"))
        assert lab.running_on("theirs-next") == ["east"]
        assert len(written) <= 10
        assert last.why == FOR_CAPACITY
        needs = f"needs {2 + WAITING} {GPU} in flavor a100"
        assert shown(lab, last.name) == (
            f"0/2 workers fit: east {needs}, 0 free; west {needs}, 2 free"
        )

        monkeypatch.setattr(reasons, "MAX_WORKLOADS", 1)
        lab.add("theirs-small", on="west", gpus=1)
        assert shown(lab, last.name) == FOR_CAPACITY  # not the figures that it had
        feed = lab.manager.operator.feed
        lab.time.run(feed.look(wanted=lambda run: run.fields["spec.job.name"] == last.name))
        assert shown(lab, last.name).endswith("1 free")


def test_equal_jobs_that_avoid_each_other_are_not_told_of_each_that_starts():
    with Lab({"east": 8}) as lab:
        apart = {"annotations": {"fleetqueue.io/avoid": "app=db"}, "labels": {"app": "db"}}
        lab.add("ends", **apart)
        jobs = [lab.send(f"job-{n}", **apart) for n in range(WAITING)]
        lab.settle()
        written = writes_for(lab, lambda: lab.end_pods("ends"))
        [started] = (job for job in jobs if job.runs_on)
        assert (len(set(written)), len(written) <= 10) == (2, True)
        waiting = next(job for job in jobs if job is not started)
        assert f"east has job-{started.name}-" in shown(lab, waiting.name)
