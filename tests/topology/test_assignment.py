"""The two forms of a topologyAssignment."""

from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api import topology_assignment
from fleetqueue.api.topology_assignment import Domain, TopologyAssignment
from fleetqueue.workload.model import Workload
from tests.builders import a_workload, an_admission

VALUES = st.text("ab-1", max_size=4)
DOMAINS = st.builds(Domain, st.tuples(VALUES, VALUES), st.integers(1, 3))


@given(st.lists(DOMAINS, max_size=5))
def test_either_form_keeps_every_domain_and_their_order(domains):
    assignment = TopologyAssignment(("block", "rack"), tuple(domains))
    stored = topology_assignment.both(assignment.as_v1beta2())
    for form in ("slices", "domains"):
        assert TopologyAssignment.of({k: stored[k] for k in ("levels", form)}) == assignment


def test_slices_may_be_split_in_any_way():
    hosts = {"individual": {"prefix": "n", "suffix": ".x", "roots": ["2", "1"]}}
    slices = [
        {"domainCount": 2, "valuesPerLevel": [hosts], "podCounts": {"universal": 4}},
        {
            "domainCount": 1,
            "valuesPerLevel": [{"universal": "m"}],
            "podCounts": {"individual": [1]},
        },
    ]
    read = TopologyAssignment.of({"levels": ["host"], "slices": slices})
    assert read.domains == ((("n2.x",), 4), (("n1.x",), 4), (("m",), 1))


def test_a_workload_that_was_written_in_v1beta1_is_stored_in_both_forms():
    admission, domains = an_admission(), [{"values": ["r1"], "count": 1}]
    admission["podSetAssignments"][0]["topologyAssignment"] = {"levels": ["r"], "domains": domains}
    workload = Workload(a_workload().json() | {"status": {"admission": admission}})
    [stored] = workload.stored["status"]["admission"]["podSetAssignments"]
    assert stored["topologyAssignment"]["domains"] == domains
    assert stored["topologyAssignment"]["slices"][0]["valuesPerLevel"] == [{"universal": "r1"}]


def test_more_than_5000_domains_are_stored_in_the_compact_form_alone():
    def forms(count):
        domains = tuple(Domain((f"n{number}",), 1) for number in range(count))
        return set(topology_assignment.both(TopologyAssignment(("h",), domains).as_v1beta2()))

    assert (forms(5000) - forms(5001), "slices" in forms(5001)) == ({"domains"}, True)
