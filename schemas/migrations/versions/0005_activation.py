"""When each source's model was last chosen."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("alter table sources add activated_at timestamptz")
