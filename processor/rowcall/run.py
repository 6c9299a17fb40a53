"""One application of a processor to a frame."""

from contextlib import closing
from functools import cached_property
from typing import Any

from rowcall.adapters.frame import Frame
from rowcall.plan import Plan
from rowcall.store.database import Database
from rowcall.store.runs import RunRecord, read_run


class Run:
    """Planned and checked, with nothing paid for yet."""

    def __init__(self, plan: Plan, frame: Frame) -> None:
        self.plan = plan
        self._frame = frame

    @cached_property
    def result(self) -> Any:
        """The frame with its new columns. Lazy for Spark and for an Arrow stream."""
        return self._frame.apply(self.plan)

    def record(self) -> RunRecord:
        """The totals so far, from any thread, and why the run stopped if it did."""
        with closing(Database(self.plan.store)) as database, database.transaction() as connection:
            return read_run(connection, self.plan.run)
