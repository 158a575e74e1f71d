import pytest

from fleetqueue.sandbox.simulated.logs import refusal
from tests.sandbox.builders import a_container, after, bound, deleting

NEW = bound(a_container())
UNPULLED, _ = after(bound(a_container(image="a.invalid/b")), 100)
UNCONFIGURED, _ = after(bound(a_container(envFrom=[{"secretRef": {"name": "s"}}])), 100)
RUNNING, _ = after(bound(a_container(), restart="Always"), 100)
NAMED = 'container "main" in pod "p"'

CASES = {
    "new": (NEW, False, f"{NAMED} is waiting to start: ContainerCreating"),
    "no image": (UNPULLED, False, f"{NAMED} is waiting to start: image can't be pulled"),
    "backing off": (
        after(UNPULLED, 102)[0],
        False,
        f"{NAMED} is waiting to start: trying and failing to pull image",
    ),
    "no Secret": (UNCONFIGURED, False, f"{NAMED} is waiting to start: CreateContainerConfigError"),
    "deleted while it waited": (
        after(deleting(UNPULLED), 101, deleted=101)[0],
        False,
        f"{NAMED} is terminated",
    ),
    "running": (RUNNING, False, None),
    "no earlier run": (RUNNING, True, f"previous terminated {NAMED} not found"),
    "an earlier run": (after(RUNNING, 111)[0], True, None),
}


@pytest.mark.parametrize("pod, previous, want", CASES.values(), ids=CASES)
def test_a_log_is_refused_as_a_kubelet_refuses_it(pod, previous, want):
    assert refusal(pod, "main", previous=previous) == want
