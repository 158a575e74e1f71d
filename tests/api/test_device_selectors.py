import pytest

from fleetqueue.api import device_selectors
from fleetqueue.api.config import Configuration
from tests.table import table

LISTED = {
    "attributes": {
        "profile": {"string": "1g.10gb"},
        "cores": {"int": 14},
        "cuda": {"version": "12.10.0"},
        "example.com/spare": {"bool": False},
    },
    "capacity": {"memory": {"value": "10Gi"}},
}
OWN = "device.attributes['gpu.nvidia.com']"
MEMORY = "device.capacity['gpu.nvidia.com'].memory"
LOOP = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(n, "


@table(
    "expression, want",
    {
        "another driver": ("device.driver == 'nic.example.com'", False),
        "one of two profiles": (f"{OWN}.profile in ['1g.10gb', '2g.20gb']", True),
        "another profile": (f"{OWN}.profile.startsWith('3g')", False),
        "a binding": (f"cel.bind(gpu, {OWN}, gpu.cores > 20)", False),
        "another domain": ("device.attributes['example.com'].spare", False),
        "an optional attribute": (f"{OWN}.?uuid.orValue('') != ''", False),
        "enough memory": (f"{MEMORY}.compareTo(quantity('10240Mi')) >= 0", True),
        "too little memory": (f"{MEMORY}.isGreaterThan(quantity('11G'))", False),
        "quantities are exact": (f"{MEMORY}.isLessThan(quantity('10737418240.000000001'))", True),
        "and have a sign": (f"{MEMORY}.isLessThan(quantity('-20Gi'))", False),
        "versions are numbers": (f"{OWN}.cuda.isLessThan(semver('12.9.0'))", False),
        "a pre-release comes first": (f"{OWN}.cuda.isLessThan(semver('12.10.0-rc.1'))", False),
        "a missing attribute rules nothing out": (f"{OWN}.uuid == 'x'", True),
        "nor does an unknown function": (f"{MEMORY}.sign() < 0", True),
        "nor do too many iterations": (f"!{LOOP * 5}true)))))", True),
    },
)
def test_a_selector_is_evaluated_on_a_device(expression, want):
    device = device_selectors.subject(LISTED, "gpu.nvidia.com")
    assert device_selectors.may_select(expression, device) is want


@table(
    "expressions, want",
    {
        "a list of forty devices": ([f"{OWN}.uuid in {['GPU-' + 'f' * 36] * 40}"], True),
        "a loop in a binding": ([f"cel.bind(g, {OWN}, ['1g', '2g'].exists(p, g.size == p))"], True),
        "many nested loops": ([f"{LOOP * 4}true))))"], False),
        "a text that doubles": (["cel.bind(a, 'x', " + "cel.bind(a, a + a, " * 9 + "a"], False),
        "a text that is replaced by itself": (["'x'" + ".replace('x', 'xxxxxxxx')" * 9], False),
        "many long selectors": (["true && " * 100 + "true"] * 32, False),
    },
)
def test_selectors_that_could_stall_the_operator_are_known_by_their_text(expressions, want):
    assert device_selectors.are_cheap(expressions) is want


def test_a_malformed_selector_in_the_configuration_is_refused():
    counter = {"name": "memory", "driver": "a", "deviceSelector": {"cel": {"expression": "1 +"}}}
    mapping = {"name": "gpu.memory", "deviceClassNames": ["a"], "sources": [{"counter": counter}]}
    with pytest.raises(ValueError, match="is not a CEL expression"):
        Configuration.model_validate({"resources": {"deviceClassMappings": [mapping]}})
