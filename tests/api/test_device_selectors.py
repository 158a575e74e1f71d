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
        "versions are numbers": (f"{OWN}.cuda.isLessThan(semver('12.9.0'))", False),
        "a pre-release comes first": (f"{OWN}.cuda.isLessThan(semver('12.10.0-rc.1'))", False),
        "a missing attribute rules nothing out": (f"{OWN}.uuid == 'x'", True),
        "nor does an unknown function": (f"{MEMORY}.sign() < 0", True),
    },
)
def test_a_selector_is_evaluated_on_a_device(expression, want):
    device = device_selectors.subject(LISTED, "gpu.nvidia.com")
    assert device_selectors.may_select(expression, device) is want


def test_a_malformed_selector_in_the_configuration_is_refused():
    counter = {"name": "memory", "driver": "a", "deviceSelector": {"cel": {"expression": "1 +"}}}
    mapping = {"name": "gpu.memory", "deviceClassNames": ["a"], "sources": [{"counter": counter}]}
    with pytest.raises(ValueError, match="is not a CEL expression"):
        Configuration.model_validate({"resources": {"deviceClassMappings": [mapping]}})
