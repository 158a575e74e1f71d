import gc

from hypothesis import HealthCheck, settings

# The same examples on every run, and no limit that a busy machine could exceed.
settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_collection_finish():
    """Otherwise the simulation spends a sixth of its time in the garbage collector."""
    gc.freeze()
    gc.set_threshold(50_000)
