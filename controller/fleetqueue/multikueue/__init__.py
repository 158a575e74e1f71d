"""The manager's decisions about workers: dispatch, sync, lost workers and orphans."""
