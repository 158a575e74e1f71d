import pytest

from fleetqueue.fleet.worker import longest_reconnect_delay


@pytest.mark.parametrize(("timeout", "want"), [(900, 5), (20, 2), (5, 0.5), (0, 0.25)])
def test_a_lost_worker_is_tried_many_times_before_it_is_given_up(timeout, want):
    assert longest_reconnect_delay(timeout) == want
