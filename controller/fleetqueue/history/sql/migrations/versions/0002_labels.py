"""The labels of an attempt's job."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("attempts", Column("labels", Text, nullable=False, server_default=""))
