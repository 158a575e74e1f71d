"""For these tests the manager chooses by best-fit, with every opt-in of placement switched on."""

import pytest

from e2e.fleet.conftest import restarts
from e2e.providers import Capability
from e2e.support.metrics import metric
from e2e.support.waiting import eventually

OPT_INS = {"createNamespaces": True, "copyConfigMaps": True, "copySecrets": True}
CONFIG = {
    # Longer than the 5 s that reconnecting may take.
    "multiKueue": {"workerLostTimeout": "7s", "gcInterval": "1s"},
    "integrations": {"frameworks": ["batch/job"]},
    "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]},
    "objectRetentionPolicies": {"workloads": {"afterDeactivatedByKueue": "1s"}},
    "fleetqueue": {"placement": OPT_INS},
}


@pytest.fixture(scope="package", autouse=True)
def _best_fit(provider, manager):
    if Capability.SIMULATED_NODES not in provider.capabilities:
        pytest.skip("these need the sandbox's own processes")
    with restarts(provider) as restart:
        restart(manager, CONFIG)
        # The workers' stored conditions say Active before the new process has reached them.
        connected = len(provider.workers)
        eventually(lambda: metric(provider, manager.name, "fleetqueue_worker_active"), connected)
        yield
