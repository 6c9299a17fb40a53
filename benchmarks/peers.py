"""The two UDFs that people write by hand, each with kept-alive connections and jittered retries.

Each maps batches of prompts to batches of answers, with null for a row that it gave up on.
"""

import asyncio
import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import msgspec
import pandas as pd
import requests
import tenacity
import uvloop

from benchmarks.endpoint import MODEL

THREADS = 32
COROUTINES = 64
ATTEMPTS = 6
FIRST_WAIT_S = 0.5
TIMEOUT_S = 300


def _request(prompt: str) -> dict[str, object]:
    return {"model": MODEL, "messages": [{"role": "user", "content": prompt}]}


def _answer(body: bytes) -> str:
    return str(msgspec.json.decode(body)["choices"][0]["message"]["content"])


def with_requests(url: str, batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
    thread = threading.local()

    def open_session() -> None:
        thread.session = requests.Session()

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(requests.RequestException),
        wait=tenacity.wait_random_exponential(multiplier=FIRST_WAIT_S),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        retry_error_callback=lambda _: None,
    )
    def ask(prompt: str) -> str | None:
        response = thread.session.post(
            f"{url}/chat/completions", json=_request(prompt), timeout=TIMEOUT_S
        )
        response.raise_for_status()
        return _answer(response.content)

    with ThreadPoolExecutor(THREADS, initializer=open_session) as pool:
        for prompts in batches:
            yield pd.Series(list(pool.map(ask, prompts)), dtype=object)


def with_aiohttp(url: str, batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
    async def ask(session: aiohttp.ClientSession, prompt: str) -> str | None:
        body = msgspec.json.encode(_request(prompt))
        for attempt in range(ATTEMPTS):
            if attempt:
                await asyncio.sleep(random.uniform(0, FIRST_WAIT_S * 2 ** (attempt - 1)))
            try:
                async with session.post(f"{url}/chat/completions", data=body) as response:
                    content = await response.read()
                    if response.ok:
                        return _answer(content)
            except (aiohttp.ClientError, asyncio.TimeoutError):
                continue
        return None

    async def ask_all(prompts: list[str]) -> list[str | None]:
        answers: list[str | None] = [None] * len(prompts)
        unsent = enumerate(prompts)

        async def work(session: aiohttp.ClientSession) -> None:
            for row, prompt in unsent:
                answers[row] = await ask(session, prompt)

        async with aiohttp.ClientSession(
            headers={"Content-Type": "application/json"}, timeout=aiohttp.ClientTimeout(TIMEOUT_S)
        ) as session:
            await asyncio.gather(*(work(session) for _ in range(COROUTINES)))
        return answers

    for prompts in batches:
        yield pd.Series(uvloop.run(ask_all(prompts.tolist())), dtype=object)


PEERS = {"requests": with_requests, "aiohttp": with_aiohttp}
