"""Keeps the ledger's book, and lets one task at a time trade with it."""

import time

import msgspec
import sqlalchemy as sa

from rowcall.ledger.book import Ask, Book, Grant
from rowcall.spec import Limits
from rowcall.store.database import Database
from rowcall.store.tables import books

_read_book = msgspec.msgpack.Decoder(Book).decode


def trade(
    database: Database, connection: sa.Connection, work: bytes, limits: Limits, ask: Ask
) -> tuple[Grant, float]:
    """The grant, and the moment on this process's clock at which it was made."""
    # Writing first takes the row's lock, and makes the row if there is none.
    stored, now = connection.exec_driver_sql(
        f"INSERT INTO {books.name} (work) VALUES ({database.mark}) "
        f"ON CONFLICT (work) DO UPDATE SET work = excluded.work RETURNING book, {database.now}",
        (work,),
    ).one()
    granted_at = time.monotonic()
    book = Book() if stored is None else _read_book(stored)
    grant = book.trade(limits, ask, now)
    connection.exec_driver_sql(
        f"UPDATE {books.name} SET book = {database.mark} WHERE work = {database.mark}",
        (msgspec.msgpack.encode(book), work),
    )
    return grant, granted_at
