"""Runs the full run's own plan and engine on the picked rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rowcall.adapters.convert import with_results
from rowcall.adapters.frame import Frame
from rowcall.engine.stream import answer_all
from rowcall.plan import Plan
from rowcall.preview.selection import Selection

if TYPE_CHECKING:
    import pandas as pd

_OUTAGE_S = 60


@dataclass(frozen=True)
class Preview:
    frame: "pd.DataFrame"
    """The picked rows with the new columns."""

    def __repr__(self) -> str:
        return str(self.frame.to_string())


def run_preview(plan: Plan, frame: Frame, selection: Selection) -> Preview:
    picked = frame.pick(plan, selection)
    # Failed rows are what a preview is there to show, and someone is waiting for it.
    limits = plan.limits.replace(**{"outage_s": _OUTAGE_S} | plan.limits.given())
    trial = replace(plan, limits=limits.replace(max_error_rate=1))
    return Preview(with_results(picked.table, answer_all(trial, picked.rows)))
