"""HTTP through libcurl, for paid calls and for the free checks made while planning."""

import os
import re
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass

import certifi
import pycurl

from rowcall.engine.transfers import Transfers
from rowcall_connectors.access import Access
from rowcall_connectors.endpoints import public_url
from rowcall_connectors.errors import EndpointError
from rowcall_connectors.wire import Failure, Request, Response

_MOST_CONNECTIONS = 4096
_CONNECT_TIMEOUT_S = 15
_PROBE_TIMEOUT_S = 30
_PROBE_ATTEMPTS = 4
_REPLY_BYTES = 16 * 2**20
_BATCH_REPLY_BYTES = 256 * 2**20
_ERROR_ENVELOPE = re.compile(rb'\s*\{\s*"error"\s*:\s*["{]')
_UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)


@dataclass(frozen=True)
class HttpChannel:
    access: Access
    server_timeout_s: float = float("inf")

    def most_in_flight(self) -> int:
        if sys.platform == "win32":
            return 256  # select() there watches at most 512 sockets
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * _MOST_CONNECTIONS
        if 0 <= allowed < wanted:
            allowed = wanted if most < 0 else min(wanted, most)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, most))
        return _MOST_CONNECTIONS if allowed < 0 else min(_MOST_CONNECTIONS, allowed // 2)

    def open(self, timeout_s: float, max_rows: int) -> "HttpTransport":
        reply_bytes = _REPLY_BYTES if max_rows == 1 else _BATCH_REPLY_BYTES
        return HttpTransport(self.access, timeout_s, reply_bytes)

    def fetch(self, request: Request) -> Response:
        handles = _Handles(self.access, _PROBE_TIMEOUT_S, _REPLY_BYTES)
        try:
            for _ in range(_PROBE_ATTEMPTS):
                handle = handles.take(request)
                try:
                    handle.perform()
                    outcome = handles.finish(handle, None)
                except pycurl.error as error:
                    outcome = handles.finish(handle, error)
                if isinstance(outcome, Response) and outcome.status < 500:
                    break
                if isinstance(outcome, Failure) and outcome.kind != "server_error":
                    break
        finally:
            handles.close()
        if isinstance(outcome, Failure):
            raise EndpointError(f"Cannot reach {public_url(request.url)}: {outcome.message}")
        return outcome


class HttpTransport:
    def __init__(self, access: Access, timeout_s: float, reply_bytes: int) -> None:
        self._handles = _Handles(access, timeout_s, reply_bytes)
        self._renews_token = access.token_provider is not None
        self._transfers = Transfers(self._ended, _MOST_CONNECTIONS)

    def send(self, request: Request, done: Callable[[Response | Failure], None]) -> None:
        handle = self._handles.take(request)
        handle.done = done
        self._transfers.start(handle)

    async def close(self) -> None:
        await self._transfers.close()
        self._handles.close()

    def _ended(self, handle: "_Handle", error: BaseException | None) -> None:
        outcome = self._handles.finish(handle, error)
        if self._renews_token and isinstance(outcome, Response) and outcome.status == 401:
            if handle.headers is self._handles.headers:
                self._handles.ask_for_token()
            if handle.headers is not self._handles.headers:
                outcome = Failure("resend", "HTTP 401: token_provider's fresh tokens are refused.")
        handle.done(outcome)


class _Handle(pycurl.Curl):  # type: ignore[misc]
    # No defaults here: pycurl would read them in place of what an instance was given.
    url: str
    content_type: str
    headers: dict[str, str] | None
    done: Callable[[Response | Failure], None]
    body_parts: list[bytes]
    header_lines: list[bytes]


class _Handles:
    """libcurl handles, set up once and reused: that is most of what a request would cost."""

    def __init__(self, access: Access, timeout_s: float, reply_bytes: int) -> None:
        self._access = access
        self._timeout_s = timeout_s
        self._reply_bytes = reply_bytes
        self._idle: list[_Handle] = []
        self._proxies = urllib.request.getproxies_environment() | access.proxies
        self.headers: dict[str, str] = {}
        self._secrets: set[bytes] = set()
        self.ask_for_token()
        self._ca_file = None
        if access.ca_pem is not None:
            # libcurl parses a file once for all connections, but a blob once for each.
            descriptor, self._ca_file = tempfile.mkstemp(prefix="rowcall-", suffix=".pem")
            with os.fdopen(descriptor, "wb") as file:
                file.write(access.ca_pem)

    def ask_for_token(self) -> None:
        if (headers := self._access.fresh_headers()) != self.headers:
            self.headers = headers
            values = (value.rpartition(" ")[2].encode() for value in headers.values())
            self._secrets.update(value for value in values if len(value) > 5)

    def take(self, request: Request) -> _Handle:
        handle = self._idle.pop() if self._idle else self._new()
        if handle.url != request.url:
            handle.url = request.url
            handle.setopt(pycurl.URL, request.url.encode())
            scheme = request.url.partition(":")[0].lower()
            handle.setopt(pycurl.PROXY, self._proxies.get(scheme, self._proxies.get("all", "")))
        if handle.headers is not self.headers or handle.content_type != request.content_type:
            handle.headers, handle.content_type = self.headers, request.content_type
            # An empty Expect spares a round trip before each large body.
            headers = {"content-type": request.content_type, "expect": ""} | self.headers
            handle.setopt(pycurl.HTTPHEADER, [f"{name}: {text}" for name, text in headers.items()])
        if request.body is not None:
            handle.setopt(pycurl.POSTFIELDS, request.body)
        return handle

    def finish(self, handle: _Handle, error: BaseException | None) -> Response | Failure:
        outcome = self._response(handle) if error is None else self._failure(handle, error)
        handle.body_parts.clear()
        handle.header_lines.clear()
        self._idle.append(handle)
        return outcome

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        if self._ca_file is not None:
            os.remove(self._ca_file)  # noqa: PTH107 - mkstemp gives a plain path

    def _new(self) -> _Handle:
        handle = _Handle()
        handle.url, handle.content_type, handle.headers = "", "", None
        handle.body_parts, handle.header_lines = [], []
        for option, value in (
            (pycurl.WRITEFUNCTION, handle.body_parts.append),
            (pycurl.HEADERFUNCTION, handle.header_lines.append),
            (pycurl.NOSIGNAL, True),
            (pycurl.USERAGENT, "rowcall"),
            # HTTP/2 would pin a task's calls to one server behind a load balancer.
            (pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1),
            (pycurl.TCP_KEEPALIVE, True),
            (pycurl.TIMEOUT_MS, max(1, round(self._timeout_s * 1000))),
            (pycurl.CONNECTTIMEOUT, _CONNECT_TIMEOUT_S),
            (pycurl.MAXFILESIZE_LARGE, self._reply_bytes),
            (pycurl.NOPROXY, self._proxies.get("no", "")),
            (pycurl.CAINFO, self._ca_file or certifi.where()),
            (pycurl.PROXY_CAINFO, self._ca_file or certifi.where()),
        ):
            handle.setopt(option, value)
        handle.unsetopt(pycurl.CAPATH)
        return handle

    def _response(self, handle: _Handle) -> Response:
        status = handle.getinfo(pycurl.RESPONSE_CODE)
        body = b"".join(handle.body_parts)
        # An answer is never altered, but some proxies send their errors with 200.
        if status == 200 and not _ERROR_ENVELOPE.match(body):
            return Response(status, body)
        if query := handle.url.partition("?")[2]:
            body = body.replace(f"?{query}".encode(), b"?[secret]")
        for secret in self._secrets:  # servers quote the token that they refuse
            body = body.replace(secret, b"[secret]")
        fields = (line.decode("latin-1").partition(":") for line in handle.header_lines)
        return Response(status, body, {name.lower(): text.strip() for name, _, text in fields})

    def _failure(self, handle: _Handle, error: BaseException) -> Failure:
        code, text = error.args
        if code == pycurl.E_FILESIZE_EXCEEDED:
            return Failure("failed", f"The reply is over {self._reply_bytes // 2**20} MiB.")
        if code in _UNTRUSTED:
            return Failure("fatal", f"{text}. For a private CA, set the endpoint's ca_bundle.")
        if "://" in text or "@" in text:  # a proxy's URL, which may hold its password
            text = "the proxy's or the endpoint's address is not valid"
        if (status := handle.getinfo(pycurl.HTTP_CONNECTCODE)) in (403, 407):
            return Failure("fatal", f"The proxy refused the connection with HTTP {status}.")
        if not handle.getinfo(pycurl.REQUEST_SIZE):
            return Failure("unavailable", text)
        if code == pycurl.E_OPERATION_TIMEDOUT:
            return Failure("timeout", f"No whole answer came within {self._timeout_s:g} s.")
        return Failure("server_error", text)
