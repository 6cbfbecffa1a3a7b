"""What the files of tables have in common."""

from typing import Any

from sqlalchemy import Table
from sqlmodel import SQLModel

IDS_NEVER_REUSED = {"sqlite_autoincrement": True}
CLUSTERED = {"sqlite_with_rowid": False}


def table_of(model: Any) -> Table:
    return SQLModel.metadata.tables[str(model.__tablename__)]
