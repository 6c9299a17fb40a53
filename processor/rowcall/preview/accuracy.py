"""How a preview's answers compare with a column of known ones."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from rowcall.preview.estimate import Estimate, share_of
from rowcall.preview.plain import as_json
from rowcall.preview.trial import Trial

NO_ANSWER = "(no answer)"
# Answers that are more or longer than this are free text, unless `returns` lists them.
_MOST_LABELS, _LONGEST_LABEL = 12, 24
_FLOAT32_PRECISION = 1e-6


@dataclass(frozen=True)
class Disagreement:
    row: int
    """Its place among the preview's records."""
    expected: Any
    answer: Any


@dataclass(frozen=True)
class Accuracy(Estimate):
    """The share of judged rows that are right, with its 95% confidence interval."""

    column: str
    correct: int
    judged: int
    """Rows that were sent and have a known answer. One that failed counts as wrong."""
    confusion: dict[str, dict[str, int]] | None
    """For labels: expected label -> answer -> rows."""
    mean_error: float | None
    """For numbers: the mean absolute difference, over the rows that have one."""
    disagreements: list[Disagreement]


def accuracy_of(trial: Trial, column: str, truths: list[Any]) -> Accuracy | None:
    pairs = {
        row: (truth, record.answer)
        for row, (truth, record) in enumerate(zip(truths, trial.records, strict=True))
        if record.is_sent and truth is not None and str(truth).strip()
    }
    if not pairs:
        return None
    kind = trial.answers.type
    wrong = [Disagreement(row, *pair) for row, pair in pairs.items() if not agree(*pair, kind)]
    correct = len(pairs) - len(wrong)
    return Accuracy(
        **vars(share_of(correct, len(pairs))),
        column=column,
        correct=correct,
        judged=len(pairs),
        confusion=_confusion(list(pairs.values()), kind, trial.stage.labels),
        mean_error=_mean_error(list(pairs.values())) if _is_number(kind) else None,
        disagreements=wrong,
    )


def agree(one: Any, other: Any, kind: pa.DataType) -> bool:
    """Text ignores case and outer spaces. A CSV file's "7" or "true" equals the typed value."""
    if one is None or other is None:
        return False
    one, other = _normal(one, kind), _normal(other, kind)
    if pa.types.is_floating(kind) and _are_numbers(one, other):
        return math.isclose(one, other, rel_tol=_FLOAT32_PRECISION)
    return bool(one == other)


def _normal(value: Any, kind: pa.DataType) -> Any:
    if _is_text(kind):
        whole = isinstance(value, float) and value.is_integer()
        value = value if isinstance(value, str) else as_json(int(value) if whole else value)
    elif isinstance(value, str):
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value.casefold())
    if isinstance(value, dict):
        return {key.casefold(): _normal(item, pa.null()) for key, item in value.items()}
    if isinstance(value, list):
        return [_normal(item, pa.null()) for item in value]
    return value.strip().casefold() if isinstance(value, str) else value


def _confusion(
    pairs: list[tuple[Any, Any]], kind: pa.DataType, declared: tuple[str, ...]
) -> dict[str, dict[str, int]] | None:
    if not (_is_text(kind) or pa.types.is_boolean(kind) or pa.types.is_integer(kind)):
        return None
    spellings = {as_json(_normal(label, kind)): label for label in declared}

    def label(value: Any) -> str:
        if value is None:
            return NO_ANSWER
        normal = _normal(value, kind)
        if pa.types.is_boolean(kind) and normal in (0, 1):
            normal = bool(normal)
        elif isinstance(normal, float) and normal.is_integer():
            normal = int(normal)
        own = value.strip() if _is_text(kind) and isinstance(value, str) else as_json(normal)
        return spellings.setdefault(as_json(normal), own)

    counts = Counter((label(truth), label(answer)) for truth, answer in pairs)
    seen = {name for pair in counts for name in pair}
    if not declared and (len(seen) > _MOST_LABELS or max(map(len, seen)) > _LONGEST_LABEL):
        return None
    known = spellings.values() if declared else sorted(spellings.values())
    names = [name for name in (*known, NO_ANSWER) if name in seen]
    truths = {truth for truth, _ in counts}
    return {row: {name: counts[row, name] for name in names} for row in names if row in truths}


def _mean_error(pairs: list[tuple[Any, Any]]) -> float | None:
    numbers = ((_normal(truth, pa.null()), _normal(answer, pa.null())) for truth, answer in pairs)
    errors = [abs(one - other) for one, other in numbers if _are_numbers(one, other)]
    return sum(errors) / len(errors) if errors else None


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_number(kind: pa.DataType) -> bool:
    return any(
        is_a(kind) for is_a in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )
