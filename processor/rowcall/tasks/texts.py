"""Input columns as the text that is sent, and what becomes of rows with a null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowcall_connectors.wire import Failure
from rowcall_prompts import as_text


def input_texts(
    inputs: pa.RecordBatch, time_zone: str | None, *, skip_nulls: bool
) -> tuple[dict[str, list[str]], dict[int, Failure]]:
    """Each input's texts for the rows that are sent, and the reason for each row that is not."""
    texts = {
        name: as_text(column, time_zone)
        for name, column in zip(inputs.schema.names, inputs.columns, strict=True)
    }
    if not skip_nulls:
        return {name: pc.fill_null(text, "").to_pylist() for name, text in texts.items()}, {}
    skipped = null_inputs(texts)
    if skipped:
        sent = np.ones(len(inputs), dtype=bool)
        sent[list(skipped)] = False
        texts = {name: text.filter(sent) for name, text in texts.items()}
    return {name: text.to_pylist() for name, text in texts.items()}, skipped


def null_inputs(columns: dict[str, pa.Array]) -> dict[int, Failure]:
    failures: dict[int, Failure] = {}
    for name, column in reversed(columns.items()):
        if column.null_count:
            failure = Failure("null_input", f"The input {name!r} is null.")
            failures |= dict.fromkeys(pc.indices_nonzero(column.is_null()).to_pylist(), failure)
    return failures
