"""A job that has waited keeps its nodes while its copy is on its way to a worker."""

import pytest

from fleetqueue.scheduler.inflight import ADMISSION_TIMEOUT
from tests.scheduler.varied import VariedFleet, queue


@pytest.fixture
def world():
    """Both nodes have just come free for a job of 8 GPUs, and for two of 4 behind it."""
    world = VariedFleet({"a100": 500}, {"west": queue({"a100": 16})})
    world.give_nodes("west", 2)
    world.submit("old", 8, queue="nlp", sets=[{"count": 2}]).start("old")
    world.submit("whole", 8, queue="nlp")
    world.submit("halves", 4, queue="nlp", sets=[{"count": 2}])
    return world.finish("old")


def test_a_later_job_that_could_take_its_nodes_is_sent_once_the_worker_has_admitted_it(world):
    assert world.write("whole").granted() == []
    assert world.reserve_on("west", "whole").granted() == ["halves"]


def test_a_worker_that_does_not_answer_holds_up_the_later_job_only_briefly(world):
    assert world.write("whole").run(ADMISSION_TIMEOUT).granted() == ["halves"]
