"""What is asked about the rows: each feature's table, endpoint, settings and right answers."""

from base64 import b64encode
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.canned import serving, vector_number, vectors
from benchmarks.endpoint import MODEL, answer_to, running
from benchmarks.sizes.checksum import checksum
from benchmarks.sizes.endpoint import described, scores

ROW_BYTES = {"short": 60, "100KB": 100_000}
_USUAL_LONG_ROWS = 200
_DIMENSIONS = 384
_NUMBERS = [f"x{index}" for index in range(30)]
_LETTERS = np.frombuffer(b"etaoinshrdlu  ", np.uint8)


@dataclass(frozen=True)
class Feature:
    usual_short_rows: int
    columns: Callable[[int, int], dict[str, Any]]
    """Of so many rows of so many bytes."""
    endpoint: Callable[[], AbstractContextManager[str]]
    settings: Callable[[str], dict[str, Any]]
    answers: Callable[[pa.Table], pa.Array]

    def usual_rows(self, width: str) -> int:
        return self.usual_short_rows if width == "short" else _USUAL_LONG_ROWS

    def table(self, rows: int, width: str) -> pa.Table:
        return pa.table({"id": np.arange(rows), **self.columns(rows, ROW_BYTES[width])})


def _texts(rows: int, size: int) -> dict[str, Any]:
    letters = _LETTERS[
        np.random.default_rng(0).integers(len(_LETTERS), size=rows * size, dtype="B")
    ]
    cells = pa.Array.from_buffers(pa.binary(size), rows, [None, pa.py_buffer(letters)])
    return {"text": cells.cast(pa.binary()).cast(pa.string())}


def _images(rows: int, size: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {"image": [b"\x89PNG\r\n\x1a\n" + random.bytes(size) for _ in range(rows)]}


def _features(rows: int, size: int) -> dict[str, Any]:
    numbers = np.random.default_rng(0).random((len(_NUMBERS), rows))
    return dict(zip(_NUMBERS, numbers, strict=True)) | _texts(rows, size)


def _each(column: str, answer: Callable[[Any], Any]) -> Callable[[pa.Table], pa.Array]:
    return lambda rows: pa.array(map(answer, rows[column].to_pylist()))


def _vectors(rows: pa.Table) -> pa.Array:
    picked = vectors(_DIMENSIONS)[list(map(vector_number, rows["text"].to_pylist()))]
    return pa.FixedSizeListArray.from_arrays(picked.ravel(), _DIMENSIONS)


def _openai(**settings: Any) -> Callable[[str], dict[str, Any]]:
    return lambda url: {"endpoint": {"kind": "openai", "url": url, "name": MODEL}, **settings}


def _scoring(url: str) -> dict[str, Any]:
    endpoint = {"kind": "serving", "url": url.removesuffix("/v1")}
    return {"endpoint": endpoint, "inputs": [*_NUMBERS, "text"], "returns": "double"}


def _function(_: str) -> dict[str, Any]:
    return {"endpoint": {"kind": "function", "function": f"{checksum.__module__}:checksum"}}


def _own_endpoint(what: str) -> Callable[[], AbstractContextManager[str]]:
    return partial(running, what, "benchmarks.sizes.endpoint")


FEATURES = {
    "text": Feature(
        3000,
        _texts,
        partial(running, "instant"),
        _openai(prompt="{text}"),
        _each("text", answer_to),
    ),
    "typed": Feature(
        3000,
        _texts,
        _own_endpoint("typed"),
        _openai(prompt="{text}", returns="digest string, length int, tags array<string>"),
        _each("text", described),
    ),
    "embeddings": Feature(
        3000, _texts, partial(serving, _DIMENSIONS), _openai(type="embedding"), _vectors
    ),
    "ml": Feature(30_000, _features, _own_endpoint("ml"), _scoring, scores),
    "function": Feature(3000, _texts, partial(nullcontext, ""), _function, _each("text", checksum)),
    "images": Feature(
        3000,
        _images,
        _own_endpoint("images"),
        _openai(prompt="Describe this photo.", images="image"),
        _each("image", lambda image: answer_to(b64encode(image).decode())),
    ),
}
