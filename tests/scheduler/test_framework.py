"""The scheduler can be extended by a Plugin or a Capacity, with no change to its own code."""

import inspect
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest

from fleetqueue.scheduler import plugins, registry
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.status import ANY_EVENT, ClusterEvent
from tests.scheduler.world import GPU, PREEMPTS, World, queue

MANUAL = Path(__file__).parents[2] / "docs" / "extending.md"


@pytest.fixture
def install(monkeypatch):
    return lambda plugin: monkeypatch.setattr(registry, "PLUGINS", (plugin, *registry.PLUGINS))


def test_the_manuals_score_plugin_takes_one_file_and_one_line(tmp_path, monkeypatch):
    def chosen(power):
        world = World(queue(8), {"east": queue(4), "west": queue(8)})
        world.worker("west", {"power": power})
        return world.submit("a").sent_to("a")

    steps = r"```python\n(.*?)```\s+Save it as `(.+?)`, and add `(.+?)` to the list"
    code, name, line = re.search(steps, MANUAL.read_text(), re.DOTALL).groups()
    (tmp_path / name).write_text(code)
    monkeypatch.setattr(plugins, "__path__", [*plugins.__path__, str(tmp_path)])
    edited = tmp_path / "registry.py"
    edited.write_text(inspect.getsource(registry).replace('",\n)', f'",\n{line}\n)', 1))
    monkeypatch.setattr(registry, "PLUGINS", runpy.run_path(str(edited))["PLUGINS"])
    assert (chosen("coal"), chosen("hydro")) == (["east"], ["west"])


@pytest.mark.parametrize(
    "undone_by, asked_again", [({ClusterEvent.WORKER_STATUS}, 0), (ANY_EVENT, 1)]
)
def test_a_refusal_is_reconsidered_only_after_its_own_events(install, undone_by, asked_again):
    asked = []

    class Closed(Plugin):
        events = frozenset(undone_by)

        @classmethod
        def filter(cls, job, worker):
            asked.append(job)
            return cls.refuse("is closed") if "closed" in worker.spec.labels else None

    install(Closed)
    world = World(queue(8), {"east": queue(8)}).running("old", on="east")
    world.worker("east", {"closed": "yes"})
    assert world.submit("a").why("a") == "0/1 workers fit: east is closed"
    asked.clear()
    world.finish("old")
    assert len(asked) == asked_again
    world.worker("east")
    assert world.run().sent_to("a") == ["east"]


class Machines:
    """Fewer GPUs than the quota promises."""

    name = "machines"

    def __init__(self, **gpus):
        self.free = Counter({(flavor, GPU): count for flavor, count in gpus.items()})

    def fits(self, request, choice):
        return all(units <= self.free[fr] for fr, units in choice.usage.items())

    def assume(self, key, queue, usage):
        self.free.subtract(usage)

    def forget(self, key, queue, usage):
        self.free.update(usage)


def test_a_job_must_fit_every_capacity_and_takes_the_flavor_in_which_it_does():
    world = World(queue({"a100": 8, "h100": 8}))
    world.scheduler.local.capacities.append(Machines(a100=2, h100=4))
    assert world.submit("a", 4).verdict("a").assignment.usage == {("h100", GPU): 4}
    assert world.start("a").submit("b", 4).why("b") == "insufficient machines"
    assert world.finish("a").granted() == ["b"]


def test_preemption_frees_every_capacity_of_a_worker():
    world = World(queue(8), {"east": queue(8, preemption=PREEMPTS)})
    world.scheduler.workers["east"].cluster.capacities.append(Machines(a100=4))
    world.running("low", 2, 1, on="east").running("high", 2, 9, on="east")
    assert world.submit("too-large", 4, 5).sent_to("too-large") == []
    assert world.submit("urgent", 2, 5).sent_to("urgent") == ["east"]


def test_preemption_frees_every_capacity_of_this_cluster():
    world = World(queue(8, preemption=PREEMPTS))
    world.scheduler.local.capacities.append(Machines(a100=4))
    world.running("low", 2, 1).running("middle", 2, 2)
    assert world.submit("urgent", 2, 5).evictions == {"urgent": ["low"]}
