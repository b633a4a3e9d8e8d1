"""Alembic's entry point. `migrate` supplies the connection, already in a transaction."""

from alembic import context

from mlrun_service.store.migrate import version_table

context.configure(
    connection=context.config.attributes["connection"],
    version_table=version_table(context.config.attributes["history"]),
)
context.run_migrations()
