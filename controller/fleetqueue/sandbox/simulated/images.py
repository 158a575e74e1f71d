"""The images that a simulated node cannot pull, and what a kubelet on containerd says then."""

from fleetqueue.api.objects import Json, annotations_of

MISSING_ANNOTATION = "sandbox.fleetqueue.io/missing-images"


def missing_on(node: Json) -> frozenset[str]:
    listed = annotations_of(node).get(MISSING_ANNOTATION, "").split(",")
    return frozenset(qualified(image) for image in map(str.strip, listed) if image)


def qualified(image: str) -> str:
    """Add the registry and the tag: `busybox` is `docker.io/library/busybox:latest`."""
    host, slash, path = image.partition("/")
    if not (slash and ("." in host or ":" in host or host == "localhost")):
        host, path = "docker.io", image
    if host == "docker.io" and "/" not in path:
        path = f"library/{path}"
    return f"{host}/{path}" if ":" in path else f"{host}/{path}:latest"


def pull_error(image: str, missing: frozenset[str]) -> str | None:
    full = qualified(image)
    registry, _, path = full.partition("/")
    host = registry.partition(":")[0]
    failed = f'failed to pull and unpack image "{full}": failed to resolve reference "{full}"'
    if host.endswith(".invalid"):
        name, _, digest = path.partition("@")
        repository, _, tag = name.partition(":")
        head = f'Head "https://{registry}/v2/{repository}/manifests/{digest or tag}"'
        return f"{failed}: failed to do request: {head}: dial tcp: lookup {host}: no such host"
    if full in missing:
        return f"rpc error: code = NotFound desc = {failed}: {full}: not found"
    return None
