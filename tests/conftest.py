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
