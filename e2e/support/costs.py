"""Counts the operators' requests in the audit logs of a sandbox."""

import json
from collections import Counter

from fleetqueue.api.objects import dig

_READS = ("get", "list", "watch")


def ends(provider, clusters):
    """Where each cluster's log ends now."""
    return {name: provider.sandbox.files.audit(name).stat().st_size for name in clusters}


def since(provider, offsets):
    lines = []
    for name, offset in offsets.items():
        with provider.sandbox.files.audit(name).open("rb") as log:
            log.seek(offset)
            lines += log.read().split(b"\n")[:-1]  # the last is unfinished
    return tally(event for event in map(json.loads, lines) if event["stage"] == "ResponseComplete")


def tally(events):
    """(writes, reads), each counted by verb and resource."""
    writes, reads = Counter(), Counter()
    for event in events:
        (reads if event["verb"] in _READS else writes)[_describe(event)] += 1
    return writes, reads


def _describe(event):
    parts = (dig(event, "objectRef", part) for part in ("resource", "subresource"))
    return f"{event['verb']} {'/'.join(filter(None, parts)) or event['requestURI']}"
