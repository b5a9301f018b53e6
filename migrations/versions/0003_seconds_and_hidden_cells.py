"""The seconds that each unit took, and a flag on the cells that an analysis's `where` leaves out."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("units", sa.Column("seconds", sa.Double))
    op.add_column("cells", sa.Column("is_hidden", sa.Boolean, nullable=False, server_default=sa.false()))
