from hypothesis import settings

# The same examples on every run, and no limit that a busy machine could exceed.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
