"""Paths to fields: as users write them, as messages spell them, and what they find."""

from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.integrations import paths
from fleetqueue.integrations.described import Described
from fleetqueue.integrations.job import Job
from tests.builders import NOW
from tests.integrations.samples import OWN_KINDS
from tests.table import table

OBJECT = {"groups": [{"size": 1}, {"size": 2}, {}], "roles": {"a": {"size": 3}}, "name": "text"}


def test_a_path_is_spelled_as_it_was_written():
    path = paths.parse("spec.groups[10].my-field")
    assert path == ("spec", "groups", 10, "my-field")
    assert paths.spelled(path) == "spec.groups[10].my-field"


def test_a_pointer_escapes_its_keys():
    assert paths.pointer(("limits", "example.com/a~b", 0)) == "/limits/example.com~1a~0b/0"


@table(
    "text, want",
    {
        "an item's field": ("groups[1].size", 2),
        "an index past the end": ("groups[3].size", None),
        "a key in a list": ("groups.size", None),
        "an index in a map": ("roles[0]", None),
        "an index in a string": ("name[0]", None),
    },
)
def test_the_value_at(text, want):
    assert paths.value_at(OBJECT, paths.parse(text)) == want


@table(
    "pattern, want",
    {
        "a star over a list": ("groups.*.size", ["groups[0].size", "groups[1].size"]),
        "a star over a map": ("roles.*.size", ["roles.a.size"]),
        "a star over a string": ("name.*", []),
        "a missing field": ("other.*", []),
    },
)
def test_a_pattern_matches(pattern, want):
    assert list(map(paths.spelled, paths.matching(OBJECT, paths.parse(pattern)))) == want


@table(
    "groups, want",
    {
        "in an item": ([{"size": 1}, {"size": 5}, {}], "groups[1].size"),
        "in an added field": ([{"size": 1}, {"size": 2}, {"new": 1}], "groups[2].new"),
        "in the length of a list": ([{"size": 5}], "groups"),
    },
)
def test_the_first_difference_is(groups, want):
    assert paths.spelled(paths.first_difference(OBJECT, OBJECT | {"groups": groups})) == want


def test_a_status_pattern_may_end_in_the_items_of_a_list():
    active = [{"field": "status.ranks.*", "values": ["Running"]}]
    kind = Described(KindDescription.model_validate(OWN_KINDS["jobKinds"][0] | {"active": active}))
    job = Job(kind, {"status": {"ranks": ["Running", "Done", "Running"]}})
    assert job.has_pods
    assert job.idle_status(None, NOW) == {"ranks": ["Done"]}
