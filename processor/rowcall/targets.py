"""Reaches an endpoint and finds out what is there, without a paid call."""

from typing import TYPE_CHECKING

from rowcall.engine.functions import FunctionChannel
from rowcall.engine.http import HttpChannel
from rowcall.engine.transport import Channel
from rowcall_connectors.access import access_to, load_callable
from rowcall_connectors.endpoints import Endpoint, Function, Gateway
from rowcall_connectors.fingerprint import LiveFingerprint, of_source
from rowcall_connectors.function import FunctionTarget, parameters_of
from rowcall_connectors.params import Params
from rowcall_connectors.probe import OpenAIServer, Route, find_openai_server, find_route

if TYPE_CHECKING:
    from rowcall_connectors.registry import Registry

Target = Route | OpenAIServer | FunctionTarget


def reach(
    endpoint: Endpoint, params: Params, registry: "Registry | None"
) -> tuple[Target, Channel]:
    if isinstance(endpoint, Function):
        return _load(endpoint)
    credentials = () if registry is None else registry.credentials_for(endpoint.url)
    channel = HttpChannel(access_to(endpoint, *credentials))
    if isinstance(endpoint, Gateway):
        return find_route(endpoint, channel.fetch), channel
    wanted = params.wanted()
    particular = params.samples or "num_beams" in wanted or "repetition_penalty" in wanted
    return find_openai_server(endpoint, channel.fetch, look_closely=particular), channel


def _load(endpoint: Function) -> tuple[FunctionTarget, FunctionChannel]:
    given = endpoint.function
    function = load_callable(given, "endpoint.function")
    if isinstance(given, str):
        name, serves, live = given, of_source(given, function), None
    else:
        live = LiveFingerprint(function)
        name, serves = getattr(function, "__name__", type(function).__name__), live.value
    target = FunctionTarget(function, name, serves, parameters_of(function))
    return target, FunctionChannel(given, live)
