"""Who owns a Postgres view and who may use it, as the statements that give a new view of that name the same.

Dropping a view forgets both. Postgres itself quotes every name in these statements.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, text

_ROLE = "CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END"
_ACL = "aclexplode(COALESCE(relacl, acldefault('r', relowner)))"  # NULL stands for the owner's own privileges
_OPTION = "CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END"
_GRANTS = f"""
    SELECT NULL, format('GRANT %s ON %I TO %s%s', privilege_type, relname, {_ROLE}, {_OPTION})
    FROM pg_class, {_ACL} WHERE oid = to_regclass(:view)
    UNION ALL
    SELECT attname, format('GRANT %s (%I) ON %I TO %s%s', privilege_type, attname, relname, {_ROLE}, {_OPTION})
    FROM pg_class JOIN pg_attribute ON attrelid = oid, aclexplode(attacl) WHERE oid = to_regclass(:view)"""
_REVOKES = f"""
    SELECT DISTINCT format('REVOKE ALL ON %I FROM %s', relname, {_ROLE})
    FROM pg_class, {_ACL} WHERE oid = to_regclass(:view)"""
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(:view)"
_OWNER = "SELECT CAST(CAST(relowner AS regrole) AS text) FROM pg_class WHERE oid = to_regclass(:relation)"
# Postgres lets a role give a view only to one that it belongs to, and that may create in the schema.
_MAY_GIVE = """
    SELECT pg_has_role(CAST(:role AS regrole), 'USAGE')
      AND has_schema_privilege(CAST(:role AS regrole), current_schema(), 'CREATE')"""


class Privileges(NamedTuple):
    owner: str  # quoted
    grants: list[tuple[str | None, str]]  # a column, or None for the whole view; and the statement


def owner(connection: Connection, relation: str) -> str | None:
    """The role that owns a table or view, if there is one of that name. Both names are quoted."""
    return connection.scalar(text(_OWNER), {"relation": relation})


def read(connection: Connection, view: str) -> Privileges | None:
    """Those of a view, if it exists."""
    role = owner(connection, view)
    grants = [(column, grant) for column, grant in connection.execute(text(_GRANTS), {"view": view})]
    return Privileges(role, grants) if role else None


def apply(connection: Connection, view: str, old: Privileges | None) -> None:
    """Give a new view the privileges of the one that it replaces, and no others.

    A first view goes to the owner of the tables, so that in a group's database each member can rebuild it.
    """
    role = old.owner if old else owner(connection, "studies")
    if connection.scalar(text(_MAY_GIVE), {"role": role}):
        _execute(connection, [f"ALTER VIEW {view} OWNER TO {role}"])
    if old:
        columns = {None, *connection.scalars(text(_COLUMNS), {"view": view})}
        # Default privileges may have let in someone who had been shut out.
        revokes = connection.scalars(text(_REVOKES), {"view": view}).all()
        _execute(connection, [*revokes, *(grant for column, grant in old.grants if column in columns)])


def _execute(connection: Connection, statements: Iterable[str]) -> None:
    for statement in statements:  # in a role's name, : and % are no placeholders
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
