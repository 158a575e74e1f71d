"""Pods, and what Kubernetes charges for them. e2e/ asks a real API server about the same ones."""

MI = 2**20


def container(limits=None, sidecar=False, **requests):
    resources = {"requests": requests, "limits": limits or {}}
    return {"resources": resources} | ({"restartPolicy": "Always"} if sidecar else {})


def pod(*containers, init=(), **fields):
    def named(prefix, listed):
        return [{"name": f"{prefix}{i}", "image": "busybox", **c} for i, c in enumerate(listed)]

    return {"containers": named("c", containers), "initContainers": named("i", init), **fields}


# The pod, the namespace's default requests, and the charge.
CHARGES = {
    "containers add up": (
        pod(container(cpu="1", memory="1Mi"), container(cpu="250m")),
        {},
        {"cpu": 1250, "memory": MI},
    ),
    "a limit stands in for a missing request": (
        pod(container({"cpu": "2", "memory": "2Mi", "nvidia.com/gpu": 1}, cpu="1")),
        {},
        {"cpu": 1000, "memory": 2 * MI, "nvidia.com/gpu": 1},
    ),
    "a request of zero is a request": (pod(container({"cpu": "2"}, cpu="0")), {}, {}),
    "the largest init container counts, resource by resource": (
        pod(container(cpu="1", memory="4Mi"), init=[container(cpu="3"), container(memory="1Mi")]),
        {},
        {"cpu": 3000, "memory": 4 * MI},
    ),
    "a sidecar runs beside the containers": (
        pod(container(cpu="1"), init=[container(cpu="2", sidecar=True)]),
        {},
        {"cpu": 3000},
    ),
    "and beside later init containers only": (
        pod(
            container(cpu="1"),
            init=[container(cpu="5"), container(cpu="2", sidecar=True), container(cpu="4")],
        ),
        {},
        {"cpu": 6000},
    ),
    "defaults fill every container": (
        pod(container(), container(cpu="1"), init=[container(sidecar=True)]),
        {"cpu": "100m"},
        {"cpu": 1200},
    ),
    "a container's limit beats a default": (
        pod(container({"cpu": "2"})),
        {"cpu": "100m"},
        {"cpu": 2000},
    ),
    "a request of the pod replaces its containers'": (
        pod(container(cpu="1", memory="1Mi"), resources={"requests": {"cpu": "4"}}),
        {},
        {"cpu": 4000, "memory": MI},
    ),
    "a limit of the pod stands in only where no container asks": (
        pod(container(cpu="1"), resources={"limits": {"cpu": "4", "memory": "8Mi"}}),
        {},
        {"cpu": 1000, "memory": 8 * MI},
    ),
    "each request is rounded up to a thousandth before they are added": (
        pod(container(cpu="100u", memory="400m"), container(cpu="100u", memory="400m")),
        {},
        {"cpu": 2, "memory": 1},
    ),
}
