"""The tables. A change here needs a migration; a test compares the two. Times are Unix seconds."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

metadata = MetaData()

# In SQLite, only INTEGER makes the key the row's own number. It has 64 bits there.
_ID = BigInteger().with_variant(Integer(), "sqlite")

COLUMNS = {"clusterQueue": "cluster_queue", "team": "namespace", "user": "submitter"}
"""For the parameters whose columns have other names."""

attempts = Table(
    "attempts",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("job", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("submitter", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("cluster_queue", Text, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("flavors", Text, nullable=False, doc="With a comma before and after each"),
    Column("reason", Text, nullable=False),
    Column("admitted", BigInteger, nullable=False),
    Column("ended", BigInteger),
    Column("seen", BigInteger, nullable=False, doc="When an open one was last known to be so"),
    Column("detail", Integer, nullable=False, doc="Of two versions, the higher is kept"),
    Column("labels", Text, nullable=False, server_default="", doc="As ,KEY=VALUE,KEY=VALUE,"),
    Index("attempts_by_name", "name", unique=True),
    Index("attempts_by_time", "admitted", "id"),
    Index("attempts_by_end", "ended"),
    *(
        Index(f"attempts_by_{column}", column, "admitted", "id")
        for column in ("namespace", "job", "submitter", "reason")
    ),
)

# Apart from the columns that are searched, so that a search reads few pages.
documents = Table(
    "documents",
    metadata,
    Column("attempt_id", _ID, primary_key=True, autoincrement=False),
    Column("json", Text, nullable=False),
)

accounts = Table(
    "accounts",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False, doc="A hash of the other columns"),
    Column("namespace", Text, nullable=False),
    Column("submitter", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("cluster_queue", Text, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("flavor", Text, nullable=False),
    Column("resource", Text, nullable=False),
    Column("preempted", Boolean, nullable=False),
)

# periods.py explains these two.
changes = Table(
    "changes",
    metadata,
    Column("attempt_id", BigInteger, nullable=False),
    Column("account_id", BigInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("gpus", Double, nullable=False),
    Index("changes_by_attempt", "attempt_id"),
    Index("changes_by_time", "time", "account_id", "gpus"),
)

daily_changes = Table(
    "daily_changes",
    metadata,
    Column("day", BigInteger, primary_key=True, autoincrement=False),
    Column("account_id", BigInteger, primary_key=True, autoincrement=False),
    Column("changes", Integer, nullable=False),
    Column("gpus", Double, nullable=False),
    Column("gpu_seconds", Double, nullable=False, doc="Each change times its seconds into the day"),
    Index("daily_changes_by_account", "account_id"),
    sqlite_with_rowid=False,
)
