"""Reaches an endpoint and finds out what is there, without a paid call."""

from typing import TYPE_CHECKING

from rowcall.engine.http import HttpChannel
from rowcall.engine.transport import Channel
from rowcall_connectors.access import access_to
from rowcall_connectors.endpoints import Endpoint, Gateway
from rowcall_connectors.params import Params
from rowcall_connectors.probe import OpenAIServer, Route, find_openai_server, find_route

if TYPE_CHECKING:
    from rowcall_connectors.registry import Registry

Target = Route | OpenAIServer


def reach(
    endpoint: Endpoint, params: Params, registry: "Registry | None"
) -> tuple[Target, Channel]:
    credentials = () if registry is None else registry.credentials_for(endpoint.url)
    channel = HttpChannel(access_to(endpoint, *credentials))
    if isinstance(endpoint, Gateway):
        return find_route(endpoint, channel.fetch), channel
    wanted = params.wanted()
    particular = params.samples or "num_beams" in wanted or "repetition_penalty" in wanted
    return find_openai_server(endpoint, channel.fetch, look_closely=particular), channel
