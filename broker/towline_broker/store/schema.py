"""Create the schema, or bring it up to date. The caller holds a transaction."""

import logging

import sqlalchemy as sa
from sqlmodel import SQLModel

from towline_broker.store import (  # noqa: F401 - they fill the metadata
    blob_tables,
    duplicate_tables,
    energy_tables,
    forecast_tables,
    recovery_tables,
    tables,
    team_tables,
    usage_tables,
    workflow_tables,
)
from towline_broker.store.byte_counts import TRIGGERS
from towline_broker.store.files import REVISION

METADATA = SQLModel.metadata

# People type bundles' numbers, so these go on from the highest, as in SQLite. A sequence would leave gaps.
_NUMBER_BUNDLES = [
    "CREATE FUNCTION next_bundle() RETURNS bigint LANGUAGE sql AS 'SELECT coalesce(max(id), 0) + 1 FROM bundle'",
    "ALTER TABLE bundle ALTER id DROP IDENTITY, ALTER id SET DEFAULT next_bundle()",
]
# Dead rows lie where the next tasks are looked for, so vacuuming must not wait for a fifth of a large table.
_VACUUM_TASKS = "ALTER TABLE task SET (autovacuum_vacuum_scale_factor = 0.002, autovacuum_vacuum_threshold = 5000)"
# Statistics never know the latest bundle. The planner would expect one row of it, and read them all to find that one.
_NO_STATISTICS_OF_IDS = """DO $$ DECLARE c record; BEGIN
    FOR c IN SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = current_schema() AND column_name ~ '(^|_)idx?$' LOOP
        EXECUTE 'ALTER TABLE ' || quote_ident(c.table_name) || ' ALTER ' || c.column_name || ' SET STATISTICS 0';
    END LOOP; END $$"""
_OWN_STATEMENTS = {"sqlite": [], "postgresql": [*_NUMBER_BUNDLES, _VACUUM_TASKS, _NO_STATISTICS_OF_IDS]}

_versions = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


def create(connection: sa.Connection) -> None:
    METADATA.create_all(connection, checkfirst=False)
    for statement in (*TRIGGERS[connection.dialect.name], *_OWN_STATEMENTS[connection.dialect.name]):
        connection.exec_driver_sql(statement)
    _versions.create(connection)
    connection.execute(_versions.insert().values(version_num=REVISION))


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    # Alembic takes up to half a second to import, and most starts have no use for it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "towline_broker.store:migrations")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    command.upgrade(config, revision)
