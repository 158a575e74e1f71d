"""After a restart, the workers answer one by one."""

from tests.backfill.test_reservations import HOUR
from tests.scheduler.world import World, queue
from tests.table import table


@table("other", {"that could run the reserved job": 4, "that is too small for it": 1})
def test_the_worker_that_answers_first_gets_no_job_that_a_reservation_held_up(other):
    world = World(queue(4), {"east": queue(4), "west": queue(other)})
    world.running("old", 2, on="east", limit=HOUR).submit("large", 4).submit("endless")
    assert world.granted() == []
    world.worker("east", connected=None)
    assert world.restart().submit("short", limit=60).granted() == []
    world.worker("east", connected=True)
    assert world.run().granted() == ["short"]


def test_a_worker_that_turns_out_to_be_lost_holds_nobody_up():
    world = World(queue(4), {"east": queue(4), "west": queue(1)})
    world.running("old", 2, on="east", limit=HOUR).submit("large", 4).submit("endless")
    world.worker("east", connected=None)
    world.restart().worker("east", connected=False)
    assert world.run().granted() == ["endless"]
