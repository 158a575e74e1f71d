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

# Otherwise the simulation spends a sixth of its time in the garbage collector.
THRESHOLDS = 200_000, 3
gc.set_threshold(*THRESHOLDS)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup():
    """The last test's fleet is garbage by now, so this visits it only once."""
    gc.set_threshold(*THRESHOLDS)  # a command sets its own
    if gc.get_count()[0] > 10_000:
        gc.collect(1)
