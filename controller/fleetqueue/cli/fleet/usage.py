"""`usage`: GPU-hours."""

import time
from collections.abc import Mapping

from fleetqueue.api.objects import Json
from fleetqueue.api.view import GPU_HOURS
from fleetqueue.cli.fleet import history, printing, spreadsheet
from fleetqueue.cli.fleet.session import Session
from fleetqueue.kube.client import ApiError
from fleetqueue.visibility import columns, history_columns

_SUMS = ("gpuHours", "preemptedGPUHours")


async def usage(session: Session, flags: Mapping[str, str | None], output: str | None) -> None:
    report = await _report(session, history.parameters(flags))
    items, by, stepped = report["items"], report["by"], bool(report["step"])
    if output == "csv":
        rows = ([i["start"], i["end"], *i["group"].values(), *map(i.get, _SUMS)] for i in items)
        spreadsheet.print_rows([["start", "end", *by, *_SUMS], *rows])
    elif output:
        printing.document(report, output)
    elif not items:
        printing.note(f"No GPU was used from {report['since']} to {report['until']}")
    else:
        shown, now = history_columns.gpu_hours(by, stepped=stepped), time.time()
        table = printing.Table((column.name for column in shown), shorten=False)
        table.print(columns.cells(shown, item, now) for item in items)
        total, lost = (sum(item[name] for item in items) for name in _SUMS)
        printing.note(
            f"{total:.2f} GPU-hours from {report['since']} to {report['until']}, "
            f"of which {lost:.2f} in attempts that were preempted"
        )


async def _report(session: Session, params: dict[str, str]) -> Json:
    target = session.target
    namespace = "" if target.all_namespaces or not target.namespace else session.namespace
    try:
        return await history.ask(session, GPU_HOURS, namespace, params)
    except ApiError as error:
        if error.code != 403 or target.all_namespaces or target.namespace:
            raise
    own = params.get("team", session.namespace)
    report = await history.ask(session, GPU_HOURS, own, params)
    printing.note(f'Only namespace "{own}" is counted, because you may not see them all')
    return report
