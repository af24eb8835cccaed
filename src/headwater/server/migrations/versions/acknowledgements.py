"""Events can be acknowledged."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "2", "1"


def upgrade() -> None:
    op.create_table(
        "acknowledgements",
        sa.Column("item", sa.Integer(), sa.ForeignKey("items.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("event", sa.Integer(), primary_key=True),
        sa.Column("user", sa.Integer(), sa.ForeignKey("users.id", ondelete="SET NULL")),
        sa.Column("time", sa.Double(), nullable=False),
    )
