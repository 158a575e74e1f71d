"""The record of an elastic job, as it moves from slice to slice."""

from fleetqueue.lifecycle.attempts import entry
from fleetqueue.lifecycle.attempts.entry import Evidence
from fleetqueue.lifecycle.attempts.record import recorded
from fleetqueue.lifecycle.attempts.tally import Tally
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload
from tests.builders import GPU, NOW, a_snapshot, a_workload


def a_slice(**gpus):
    """Each pod has one GPU of the flavor that its pod set is named after."""
    listed = [
        {"name": name, "count": n, "flavors": {GPU: name}, "resourceUsage": {GPU: str(n)}}
        for name, n in gpus.items()
    ]
    admission = {"clusterQueue": "gpus", "podSetAssignments": listed}
    marks = {"kueue.x-k8s.io/workload-slice-replacement-for": "ml/earlier"}
    return a_workload().admitted().with_status(admission=admission).with_metadata(annotations=marks)


def test_a_pod_set_that_has_been_scaled_to_zero_is_charged_for_the_pods_that_it_had():
    first = a_slice(a100=1, h100=4)
    current = first.with_status(attempts=[entry.opened(first.build())]).build()
    for grown in (a_slice(a100=2, h100=0), a_slice(a100=3, h100=0)):
        current = attempts.carried_over(grown.build(), current)
    ended = grown.with_status(attempts=attempts.stored(current)).finished()
    gone = Tally({"a100": 700, "h100": 4000}, started=NOW - 1000, ended=NOW)
    write, *_ = recorded(a_snapshot(ended, None), [], Evidence(gone=gone), NOW)
    [attempt] = attempts.of(Workload(write.obj))
    assert {each.flavor: each.seconds for each in attempt.usage} == {"a100": 700, "h100": 4000}
