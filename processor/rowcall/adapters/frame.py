"""What planning and preview need from a kind of frame."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from rowcall.columns import Schema
from rowcall.plan import Plan, Rows
from rowcall.preview.selection import Selection

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Picked:
    table: "pd.DataFrame"
    """The picked rows, with all their columns."""
    rows: Rows
    """The same rows, exactly as the full run would hand them to the engine."""


class Frame(Schema, Protocol):
    @property
    def time_zone(self) -> str | None:
        """Where times are shown. None leaves each column in its own zone."""

    @property
    def is_lazy(self) -> bool: ...

    @property
    def on_cluster(self) -> bool: ...

    def apply(self, plan: Plan) -> Any:
        """The same kind of frame, with the new columns."""

    def pick(self, plan: Plan, selection: Selection) -> Picked: ...
