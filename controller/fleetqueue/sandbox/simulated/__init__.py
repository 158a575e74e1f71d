"""Simulated nodes, which run nothing."""

NODE_CONTROLLERS: tuple[str, ...] = (
    "node-lifecycle-controller",
    "taint-eviction-controller",
    "pod-garbage-collector-controller",
)
