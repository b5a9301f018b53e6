"""A recipe for each condition of an analysis, and the study file's place beside the database."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def parent(name: str, table: str, **options: Any) -> sa.Column:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, **options)


def upgrade() -> None:
    op.add_column("studies", sa.Column("relative_path", sa.Text))
    op.create_table(
        "recipes",
        sa.Column("id", sa.Integer, primary_key=True),
        parent("analysis_id", "analyses", index=True),
        sa.Column("recipe", sa.Text, nullable=False),
    )
    op.create_table(
        "cells",
        parent("condition_id", "conditions", primary_key=True),
        parent("analysis_id", "analyses", primary_key=True, index=True),
        parent("recipe_id", "recipes", index=True),
        sa.Column("reads", sa.Text, nullable=False),
    )
    op.execute("INSERT INTO recipes (analysis_id, recipe) SELECT id, recipe FROM analyses ORDER BY id")
    op.execute(
        """INSERT INTO cells (condition_id, analysis_id, recipe_id, reads)
        SELECT c.id, a.id, r.id, '{}'
        FROM analyses a JOIN recipes r ON r.analysis_id = a.id JOIN conditions c ON c.study_id = a.study_id
        WHERE EXISTS (SELECT 1 FROM units u WHERE u.condition_id = c.id AND u.analysis_id = a.id)"""
    )
    with op.batch_alter_table("analyses") as analyses:
        analyses.drop_column("recipe")
    if op.get_bind().dialect.name == "postgresql":
        grant_like("TABLE recipes, cells", "analyses")
        grant_like("SEQUENCE recipes_id_seq", "analyses_id_seq")


def grant_like(objects: str, model: str) -> None:
    """Colleagues who could use a study's tables can use the new ones."""
    grants = """
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
        FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass(:model)"""
    for privilege, role in op.get_bind().execute(sa.text(grants), {"model": model}).all():
        op.execute(f"GRANT {privilege} ON {objects} TO {role}".replace(":", "\\:"))
