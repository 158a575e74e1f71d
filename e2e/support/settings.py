"""The configuration that the operators under test run with."""

WORKER_LOST_TIMEOUT = 5

CONFIG = {
    "multiKueue": {
        "workerLostTimeout": f"{WORKER_LOST_TIMEOUT}s",
        "gcInterval": "2s",
        "dispatcherName": "kueue.x-k8s.io/multikueue-dispatcher-all-at-once",
    }
}
