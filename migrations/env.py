"""Runs the revisions on the connection that `store.connection.migrate` hands over, inside its transaction."""

from alembic import context

from studyrunner.store.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
