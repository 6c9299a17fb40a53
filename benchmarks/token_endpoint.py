"""A simulated endpoint that enforces tokens a minute: `python -m benchmarks.token_endpoint SPEED`.

Answers differ in length. It allows a burst of one second's worth, and answers 429 past that.
"""

import asyncio
import sys
import time
from functools import partial
from http import HTTPStatus

import msgspec
import uvloop

from benchmarks.endpoint import MODEL, Connection, Stats, answer_to, response, serve

MOST_ANSWER_TOKENS = 100
TOKENS_PER_MINUTE = 510_000
_SECONDS_PER_TOKEN = {"quick": 0.004, "slow": 0.1}


def tokens_of(prompt: str) -> tuple[int, int]:
    number = int(answer_to(prompt), 16)
    return 10 + number % 51, 1 + number // 51 % MOST_ANSWER_TOKENS


class _Bucket:
    def __init__(self) -> None:
        self._rate = self._level = TOKENS_PER_MINUTE / 60
        self._filled_at = time.monotonic()
        self.stats = Stats(answers={})

    def take(self, tokens: int, now: float) -> bool:
        self._level = min(self._rate, self._level + (now - self._filled_at) * self._rate)
        self._filled_at = now
        if enough := self._level >= tokens:
            self._level -= tokens
        return enough


class _Metered(Connection):
    def __init__(self, bucket: _Bucket, seconds_per_token: float) -> None:
        self._seconds_per_token = seconds_per_token
        self._bucket, self._stats = bucket, bucket.stats

    def respond(self, head: bytes, body: bytes) -> None:
        if head.startswith(b"GET "):
            page = self._stats if b"/stats " in head else {"data": [{"id": MODEL}]}
            self._client.write(response(HTTPStatus.OK, page))
            return
        now, prompt = time.monotonic(), msgspec.json.decode(body)["messages"][-1]["content"]
        self._stats.first_request = self._stats.first_request or now
        if self._bucket.take(sum(tokens_of(prompt)), now):
            latency_s = tokens_of(prompt)[1] * self._seconds_per_token
            asyncio.get_running_loop().call_later(latency_s, self._answer, prompt)
        else:
            self._stats.refusals += 1
            self._client.write(
                response(HTTPStatus.TOO_MANY_REQUESTS, {"error": "Too many tokens."})
            )

    def _answer(self, prompt: str) -> None:
        self._stats.answers[prompt] = self._stats.answers.get(prompt, 0) + 1
        self._stats.last_answer = time.monotonic()
        choice = {"message": {"content": answer_to(prompt)}, "finish_reason": "stop"}
        usage = dict(zip(("prompt_tokens", "completion_tokens"), tokens_of(prompt), strict=True))
        self._client.write(response(HTTPStatus.OK, {"choices": [choice], "usage": usage}))


if __name__ == "__main__":
    uvloop.run(serve(partial(_Metered, _Bucket(), _SECONDS_PER_TOKEN[sys.argv[1]])))
