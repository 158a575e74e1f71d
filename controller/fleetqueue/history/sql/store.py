from functools import partial

from fleetqueue.history.sql import reads, writes
from fleetqueue.history.sql.database import Database


class Store:
    """All that can be done with one database. Each call raises Unavailable if it cannot."""

    def __init__(self, url: str) -> None:
        self.database = database = Database(url)
        self.save = partial(writes.save, database)
        self.close_abandoned = partial(writes.close_abandoned, database)
        self.expire = partial(writes.expire, database)
        self.get = partial(reads.get, database)
        self.page = partial(reads.page, database)
        self.totals = partial(reads.totals, database)
