"""Runs one test over each kind of frame."""

import pandas as pd
import pyarrow as pa
import pytest

from rowcall.adapters.convert import to_pandas


class Frames:
    def __init__(self, kind, request):
        self.kind = kind
        self._spark = request.getfixturevalue("spark") if kind == "spark" else None

    def of(self, columns, partitions=None):
        table = pa.table(columns)
        if self.kind == "spark":
            frame = self._spark.createDataFrame(table)
            return frame.repartition(partitions) if partitions else frame
        return to_pandas(table) if self.kind == "pandas" else table

    def rows(self, frame):
        """Plain dicts, with None for a missing value."""
        if self.kind == "pandas":
            return [
                {name: None if is_missing(value) else value for name, value in row.items()}
                for row in frame.astype(object).to_dict("records")
            ]
        table = frame.toArrow() if self.kind == "spark" else frame
        return table.to_pylist(maps_as_pydicts="strict")

    def answer(self, processor, columns):
        return self.rows(processor(self.of(columns)))


def is_missing(value):
    return pd.api.types.is_scalar(value) and pd.isna(value)


@pytest.fixture(params=["pandas", "spark", "arrow"])
def frames(request):
    return Frames(request.param, request)
