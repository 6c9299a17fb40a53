"""The store's tables, and opening the database that holds them."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from rowcall.store.location import Location
from rowcall.tally import Tally
from rowcall_connectors.errors import StoreError

FORMAT = 1
_BUSY_TIMEOUT_S = 60

_metadata = sa.MetaData()
format_table = sa.Table("rowcall_format", _metadata, sa.Column("version", sa.Integer))
answers = sa.Table(
    "rowcall_answers",
    _metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    # Null while the task named by `holder` is still getting it.
    sa.Column("answer", sa.LargeBinary),
    sa.Column("holder", sa.BigInteger),
    # Set for a failure, which binds only the run that met it.
    sa.Column("failed_in", sa.BigInteger),
    sa.Column("stored_at", sa.BigInteger),
)
holders = sa.Table(
    "rowcall_holders",
    _metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("alive_until", sa.Double, nullable=False),
)
runs = sa.Table(
    "rowcall_runs",
    _metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    *(sa.Column(name, sa.BigInteger, server_default="0") for name in Tally.__struct_fields__),
    sa.Column("stopped_stage", sa.Text),
    sa.Column("stop_reason", sa.Text),
)


class Database:
    def __init__(self, location: Location) -> None:
        path = location.path()
        self._shown = str(path)
        url = sa.URL.create("sqlite", database=str(path))
        self._engine = sa.create_engine(
            url, connect_args={"timeout": _BUSY_TIMEOUT_S}, hide_parameters=True
        )
        sa.event.listen(self._engine, "connect", _configure_sqlite)
        self.mark = "?"
        """The driver's placeholder for a parameter."""
        self.now = "((julianday('now') - 2440587.5) * 86400)"
        """SQL for the database's own clock, in seconds since 1970."""
        with self._explained():
            self._create(path)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self._explained(), self._engine.begin() as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    def _create(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Switching a new file to WAL fails at once if another process is doing the same.
        with FileLock(f"{path}.lock", mode=0o600):
            # Closing any descriptor of a file drops this process's SQLite locks on it.
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            with self.transaction() as connection:
                has_format = sa.inspect(connection).has_table(format_table.name)
                version = connection.scalar(format_table.select()) if has_format else None
                if version is None:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    _metadata.create_all(connection)
                    connection.execute(format_table.insert().values(version=FORMAT))
                elif version > FORMAT:
                    raise StoreError(
                        f"The store {self._shown} was written by a newer rowcall. Upgrade rowcall."
                    )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, OSError) as error:
            cause = getattr(error, "orig", error)
            raise StoreError(f"The answer store {self._shown} failed: {cause}") from None


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    # With WAL this survives a killed process, without waiting for the disk at each commit.
    connection.execute("PRAGMA synchronous = NORMAL")
