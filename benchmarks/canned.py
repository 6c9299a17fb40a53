"""Endpoints that answer at once from what they have ready: `python -m benchmarks.canned WHAT`.

WHAT is the name of a chat reply, or the number of dimensions of an embedding.
"""

import sys
from base64 import b64encode
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from http import HTTPStatus
from zlib import crc32

import msgspec
import numpy as np
import numpy.typing as npt
import uvloop

from benchmarks.endpoint import MODEL, Connection, completion, response, running, serve

_PERSON = '{"name": "Anna Berg", "age": 34, "score": 0.87, "tags": ["new", "priority", "north"]}'
REPLIES = {
    "labels": '{"value": "positive"}',
    "struct": _PERSON,
    "fenced": f"Here you are:\n```json\n{_PERSON}\n```",
}
_VECTORS = 1024


def vectors(dimensions: int) -> npt.NDArray[np.float32]:
    return np.random.default_rng(1).standard_normal((_VECTORS, dimensions), np.float32)


def vector_number(text: str) -> int:
    return crc32(text.encode()) % _VECTORS


def serving(what: str | int) -> AbstractContextManager[str]:
    return running(str(what), "benchmarks.canned")


class _Texts(msgspec.Struct):
    input: list[str]


def _embeddings(ready: list[msgspec.Raw], body: bytes) -> bytes:
    """Always as base64, which both clients ask for."""
    texts = msgspec.json.decode(body, type=_Texts).input
    data = [
        {"object": "embedding", "index": index, "embedding": ready[vector_number(text)]}
        for index, text in enumerate(texts)
    ]
    usage = {"prompt_tokens": 9 * len(texts), "total_tokens": 9 * len(texts)}
    return response(HTTPStatus.OK, {"object": "list", "model": MODEL, "data": data, "usage": usage})


class _Canned(Connection):
    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        self._answer = answer

    def respond(self, head: bytes, body: bytes) -> None:
        is_call = head.startswith(b"POST ")
        self._client.write(self._answer(body) if is_call else response(HTTPStatus.NOT_FOUND, {}))


def _answerer(what: str) -> Callable[[bytes], bytes]:
    if what in REPLIES:
        reply = completion(REPLIES[what])
        return lambda _: reply
    ready = [msgspec.Raw(b'"%b"' % b64encode(each.tobytes())) for each in vectors(int(what))]
    return partial(_embeddings, ready)


if __name__ == "__main__":
    uvloop.run(serve(partial(_Canned, _answerer(sys.argv[1]))))
