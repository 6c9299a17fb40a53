"""Reads an HTTP error: whose fault it is, what the server said, and when to come back."""

import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import msgspec

from rowcall_connectors.wire import CallKind, Failure, Response, RowKind

_MESSAGE_CHARS = 600

# Gateways keep an upstream error's status and text but drop its code, so the text decides.
_SPENT = re.compile(
    r"insufficient_quota|exceeded your current quota|budget limit exceeded|credit balance is too",
    re.IGNORECASE,
)
# Gemini words its limits for a minute as OpenAI words a spent quota.
_GEMINI_LIMIT = re.compile(r"RESOURCE_EXHAUSTED|gemini-api/docs/rate-limits")
_NEVER_FITS = re.compile(r"request too large for", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window)|prompt is too long|input is too (long|large)"
    r"|string_above_max_length|`inputs`.{0,80}tokens|maximum number of tokens|tokens per request"
    r"|the model takes at most",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content_filter|ResponsibleAIPolicyViolation|content management policy|content_policy",
    re.IGNORECASE,
)
_WRONG_SETTING = re.compile(
    r"unsupported[_ ](parameter|value)|unknown[_ ]parameter|unrecognized request argument"
    r"|(unexpected|unsupported) (keys|fields) in the request|invalid_api_key|API key not valid"
    r"|server is pinned to",
    re.IGNORECASE,
)
_ADVICE = {
    401: "Check the token.",
    403: "Check the token and what it may use.",
    404: "Check the URL and the model's name.",
    407: "Check the proxy's credentials.",
}


def failure_of(response: Response, rows: object = "") -> Failure:
    text = response.body[:4000].decode(errors="replace")
    kind = _kind(response.status, text)
    # Servers quote what they were sent, and a row's own words must not stop the run.
    if kind == "fatal" and response.status in (400, 422):
        sent = str(rows)
        phrases = (found[0] for each in (_SPENT, _WRONG_SETTING) for found in each.finditer(text))
        if all(phrase in sent for phrase in phrases):
            kind = "rejected"
    message = f"HTTP {response.status}: {message_of(response.body) or 'no explanation given'}"
    if 300 <= response.status < 400:
        message = f"HTTP {response.status}: redirects are not followed. Use the final URL."
    elif advice := _ADVICE.get(response.status):
        message = f"{message.rstrip('.')}. {advice}"
    return Failure(kind, message, _retry_after_s(response.headers))


def message_of(body: bytes) -> str:
    """The sentence inside any of the usual error envelopes, on one line and of bounded length."""
    try:
        text = _sentence(msgspec.json.decode(body))
    except (ValueError, RecursionError):
        text = body[: 4 * _MESSAGE_CHARS].decode(errors="replace")
    return shorten(" ".join(text.split()))


def shorten(text: str, limit: int = _MESSAGE_CHARS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def _kind(status: int, text: str) -> RowKind | CallKind:
    if status in (400, 429) and _SPENT.search(text) and not _GEMINI_LIMIT.search(text):
        return "fatal"
    if status == 429:
        return "too_long" if _NEVER_FITS.search(text) else "throttled"
    if status == 413:
        return "too_long"
    if status in (400, 422):
        if _WRONG_SETTING.search(text):
            return "fatal"
        if _TOO_LONG.search(text):
            return "too_long"
        return "filtered" if _FILTERED.search(text) else "rejected"
    if status in (502, 503, 529):
        return "unavailable"
    # 424 is how TGI reports a failed generation. One slow row can be the cause of a 504.
    if status in (408, 409, 424, 425) or (status >= 500 and status != 501):
        return "server_error"
    return "fatal"


def _sentence(error: Any) -> str:
    if isinstance(error, list):
        return "; ".join(map(_sentence, error[:5]))
    if isinstance(error, dict):
        if "msg" in error:  # FastAPI's validation error, whose "input" repeats the request
            return f"{error.get('loc', '')}: {error['msg']}"
        for key in ("message", "error", "detail"):
            if error.get(key):
                return _sentence(error[key])
    return str(error)


def _retry_after_s(headers: dict[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * unit_s
        if date := parsedate_tz(value):
            return max(0.0, mktime_tz(date) - time.time())
    return None
