"""Looks into a store that exists already, or empties it."""

from contextlib import closing
from datetime import datetime, timezone

import msgspec
import sqlalchemy as sa

from rowcall.store.database import Database
from rowcall.store.location import Location
from rowcall.store.tables import answers, books, holders, runs
from rowcall_connectors.errors import StoreError


class Contents(msgspec.Struct):
    store: str
    """Without its credentials."""
    answers: int
    failures: int
    """The next run asks for these again."""
    expiring: int
    """Answers and failures of streams."""
    answer_bytes: int
    oldest: datetime | None
    newest: datetime | None
    tasks_running: int


def contents_of(location: Location) -> Contents:
    column, total = answers.c, sa.func
    totals = sa.select(
        total.count(),
        total.count(column.failed_in),
        total.count(column.expires_at),
        total.coalesce(total.sum(total.length(column.answer)), 0),
        total.min(column.stored_at),
        total.max(column.stored_at),
    ).where(column.answer.is_not(None))
    with (
        closing(Database(location, create=False)) as database,
        database.transaction() as connection,
    ):
        rows, failures, expiring, size, *times = connection.execute(totals).one()
        running = _tasks_running(database, connection)
    oldest, newest = (at and datetime.fromtimestamp(at, timezone.utc) for at in times)
    return Contents(
        database.shown, rows - failures, failures, expiring, size, oldest, newest, running
    )


def clear(location: Location) -> None:
    """Removes every answer, total and account, and gives the space back."""
    with closing(Database(location, create=False)) as database:
        with database.transaction() as connection:
            # A run that lost its account would spend its cap a second time.
            if _tasks_running(database, connection):
                raise StoreError(f"A run is using {database.shown}. Clear it when that has ended.")
        database.empty([answers, holders, runs, books])


def release_claims(location: Location) -> None:
    """For a store that no other run is using: a killed run's rows need not wait to be claimed."""
    with closing(Database(location)) as database, database.transaction() as connection:
        connection.execute(holders.delete())


def _tasks_running(database: Database, connection: sa.Connection) -> int:
    alive = holders.c.alive_until > sa.literal_column(database.now, sa.Double)
    return connection.execute(sa.select(sa.func.count()).where(alive)).scalar_one()
