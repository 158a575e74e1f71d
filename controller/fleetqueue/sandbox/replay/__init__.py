"""`fleetqueue simulate`: a trace of jobs, replayed through the real scheduler on virtual time."""
