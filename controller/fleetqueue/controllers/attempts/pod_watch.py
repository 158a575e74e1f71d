"""Watches for the ends of pods that their own cluster's operator may not have seen."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from fleetqueue.api.resources import POD
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.nodes.pod_runs import PodRun

# The API server sends past events at once, but does not say when it has sent the last.
REPLAY_SECONDS = 2
SILENCE_MARGIN = 5


async def changes(
    client: Client, namespace: str, params: Mapping[str, str], seconds: int
) -> AsyncGenerator[tuple[PodRun, bool]]:
    """Each pod as it changes, and whether it has gone."""
    params = {**params, "watch": "true", "timeoutSeconds": str(seconds)}
    ended: dict[str, PodRun] = {}  # a deletion rewrites the times of an ended pod
    events = client.stream(POD.collection(namespace), params, seconds + SILENCE_MARGIN)
    async with aclosing(events):
        async for event in events:
            if event["type"] == "ERROR":
                raise ApiError(event["object"].get("code", 500), event["object"])
            pod = PodRun.of(event["object"])
            if pod.ended:
                pod = ended.setdefault(pod.uid, pod)
            yield pod, event["type"] == "DELETED"


async def gone_since(client: Client, namespace: str, version: str) -> list[PodRun]:
    """Raises ApiError if the API server no longer has the events since that version."""
    past = changes(client, namespace, {"resourceVersion": version}, REPLAY_SECONDS)
    return [pod async for pod, has_gone in past if has_gone]
