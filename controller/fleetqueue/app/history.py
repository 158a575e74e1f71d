"""Which database the history is kept in."""

import logging
import os
from pathlib import Path

from pydantic import ValidationError

from fleetqueue.api.config import History
from fleetqueue.app.startup import Fatal, Options
from fleetqueue.history.archive import Archive

log = logging.getLogger(__name__)

VARIABLE = "FLEETQUEUE_HISTORY_DATABASE"


def chosen_url(options: Options) -> str | None:
    """Empty for no history, and None for the default file. Call it once."""
    settings = options.configuration.fleetqueue
    # Taken out, or credential plugins would inherit the password.
    url = os.environ.pop(VARIABLE, "").strip() or settings.history.database
    try:
        History(database=url)
    except ValidationError:
        raise Fatal(f"${VARIABLE} must be like postgresql://USER:PASSWORD@HOST/DATABASE") from None
    if url and not (options.in_cluster or options.webhook_address):
        raise Fatal("A history needs --webhook-address, or anyone could claim any submitter")
    is_local = options.webhook_address and settings.view.enabled and not options.in_cluster
    return "" if url is None and not is_local else url


def archive(url: str | None, cluster_uid: str) -> Archive | None:
    if url is None:
        home = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
        url = f"sqlite:///{home / 'fleetqueue' / f'history-{cluster_uid}.db'}"
        log.info("The history is kept in %s", url)
    return Archive(url) if url else None
