"""Attempts, and the changes in the GPUs that they use."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "attempts",
        _key("id"),
        *_required(Text, "name namespace job kind submitter queue cluster_queue cluster"),
        *_required(Text, "flavors reason"),
        *_required(BigInteger, "admitted"),
        Column("ended", BigInteger),
        *_required(BigInteger, "seen"),
        *_required(Integer, "detail"),
    )
    op.create_index("attempts_by_name", "attempts", ["name"], unique=True)
    op.create_index("attempts_by_time", "attempts", ["admitted", "id"])
    op.create_index("attempts_by_end", "attempts", ["ended"])
    for column in ("namespace", "job", "submitter", "reason"):
        op.create_index(f"attempts_by_{column}", "attempts", [column, "admitted", "id"])
    op.create_table("documents", _key("attempt_id"), *_required(Text, "json"))
    op.create_table(
        "accounts",
        _key("id"),
        *_required(Text, "namespace submitter queue cluster_queue cluster flavor resource"),
        *_required(Boolean, "preempted"),
    )
    op.create_table(
        "changes", *_required(BigInteger, "attempt_id account_id time"), *_required(Double, "gpus")
    )
    op.create_index("changes_by_attempt", "changes", ["attempt_id"])
    op.create_index("changes_by_time", "changes", ["time", "account_id", "gpus"])
    op.create_table(
        "daily_changes",
        Column("day", BigInteger, primary_key=True, autoincrement=False),
        Column("account_id", BigInteger, primary_key=True, autoincrement=False),
        *_required(Integer, "changes"),
        *_required(Double, "gpus gpu_seconds"),
        sqlite_with_rowid=False,
    )
    op.create_index("daily_changes_by_account", "daily_changes", ["account_id"])


def _key(name: str) -> Column[int]:
    kind = BigInteger().with_variant(Integer(), "sqlite")
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]
