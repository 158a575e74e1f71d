"""A run's history as text, for whoever has to find out why it failed."""

from fleetqueue.scheduler.framework import Grant
from fleetqueue.workload import model


def told(simulation):
    layout = {k: v for k, v in vars(simulation.layout).items() if k != "settings"}
    lines = [
        f"{time:8.2f} {who:4} {what} {key} {_describe(detail)}"
        for time, who, what, key, detail in simulation.clock.history
    ]
    return "\n".join([str(layout), *lines])


def _describe(detail):
    if isinstance(detail, Grant):
        return f"Grant{detail.workers}"
    if not isinstance(detail, dict) or "kind" not in detail:
        return getattr(detail, "message", "") or detail or ""
    status = detail["status"]
    true = [c["type"] for c in status.get("conditions", ()) if c["status"] == "True"]
    if detail["kind"] == "Job":
        return f"suspend={detail['spec']['suspend']} active={status.get('active', 0)} {true}"
    info = model.summarize(detail)
    return f"priority={info.priority} {true} winner={info.winner} nominees={info.nominees}"
