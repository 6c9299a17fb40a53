"""Instant endpoints whose answer tells its row: `python -m benchmarks.sizes.endpoint WHAT`.

WHAT is `typed`, `images` or `ml`, which the other simulated endpoints answer alike or not at all.
"""

import sys
from http import HTTPStatus
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import uvloop

from benchmarks.endpoint import Connection, answer_to, completion, response, serve

_NOT_FOUND = response(HTTPStatus.NOT_FOUND, {})
_SCORING_PAGES = {b"/ping": "", b"/version": "3.19.0"}


def described(prompt: str) -> dict[str, Any]:
    return {"digest": answer_to(prompt), "length": len(prompt), "tags": ["new", "north"]}


def scores(rows: pa.Table) -> pa.Array:
    return pc.add(rows["x0"], pc.utf8_length(rows["text"])).combine_chunks()


class _Chat(Connection):
    def respond(self, head: bytes, body: bytes) -> None:
        if head.startswith(b"POST "):
            content = msgspec.json.decode(body)["messages"][-1]["content"]
            self._client.write(completion(self.answer(content)))
        else:
            self._client.write(_NOT_FOUND)

    def answer(self, content: Any) -> str:
        raise NotImplementedError


class _Typed(_Chat):
    def answer(self, content: Any) -> str:
        return msgspec.json.encode(described(content)).decode()


class _Images(_Chat):
    def answer(self, content: Any) -> str:
        return answer_to(content[0]["image_url"]["url"].partition(",")[2])


class _Scoring(Connection):
    """MLflow's scoring server, for a client that sends Parquet."""

    def respond(self, head: bytes, body: bytes) -> None:
        path = head.split(b" ", 2)[1]
        if path in _SCORING_PAGES:
            reply = response(HTTPStatus.OK, _SCORING_PAGES[path])
        elif path != b"/invocations":
            reply = _NOT_FOUND
        elif body.startswith(b"PAR1"):
            rows = pq.ParquetFile(pa.BufferReader(body)).read(["x0", "text"], use_threads=False)
            reply = response(HTTPStatus.OK, {"predictions": scores(rows).to_numpy().tolist()})
        else:
            reply = response(HTTPStatus.BAD_REQUEST, {"message": "This is no Parquet file."})
        self._client.write(reply)


if __name__ == "__main__":
    uvloop.run(serve({"typed": _Typed, "images": _Images, "ml": _Scoring}[sys.argv[1]]))
