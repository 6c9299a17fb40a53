"""A model that takes columns rather than a prompt."""

from typing import TYPE_CHECKING

from rowcall.columns import Column
from rowcall.tasks.function import plan_function
from rowcall.tasks.task import Task
from rowcall_connectors.function import FunctionTarget

if TYPE_CHECKING:
    from rowcall.adapters.frame import Frame
    from rowcall.resolve import Resolved


def plan_task(resolved: "Resolved", frame: "Frame") -> tuple[dict[str, Column], Task]:
    target = resolved.reached[0]
    assert isinstance(target, FunctionTarget)
    return plan_function(resolved.spec, target, frame)
