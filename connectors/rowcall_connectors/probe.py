"""Asks a gateway or an OpenAI-compatible server what it serves, without a paid call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from rowcall_connectors import dialects
from rowcall_connectors.chat import Generation
from rowcall_connectors.endpoints import Gateway, OpenAI, public_url
from rowcall_connectors.errors import ConfigError, EndpointError, hint
from rowcall_connectors.openai import ChatConnector, Form
from rowcall_connectors.status import failure_of
from rowcall_connectors.wire import Fetch, Request

_BUILT_IN = "/api/3.0/mlflow/gateway/endpoints"
# The standalone gateway's list of routes, under its present and its older name.
_STANDALONE = {
    "/api/2.0/endpoints/": ("endpoints", "/endpoints"),
    "/api/2.0/gateway/routes/": ("routes", "/gateway"),
}
_OWNERS = {"vllm": dialects.VLLM, "llamacpp": dialects.LLAMA_CPP, "library": dialects.OLLAMA}


@dataclass(frozen=True)
class Route:
    name: str
    url: str
    provider: str
    serves: str
    """The provider and model behind the route, as the gateway reports them."""
    type: str | None
    """`chat`, `completions` or `embeddings`. Routes of the built-in gateway have none."""
    respell: Callable[[Generation], Generation] | None = None
    """Puts the parameters as the model behind the route declares them."""

    @property
    def address(self) -> str:
        return public_url(self.url)

    def chat_connector(self, generation: Generation) -> ChatConnector:
        if self.type == "embeddings":
            raise ConfigError(f"The route {self.name!r} serves embeddings, not a language model.")
        if self.type != "completions" and self.provider == dialects.TGI_PROVIDER:
            raise ConfigError(
                f"The gateway cannot chat with TGI, which is behind the route {self.name!r}. Use a "
                "completions route of the standalone gateway, or TGI's own /v1 with kind: openai."
            )
        if self.respell is not None:
            generation = self.respell(generation)
        form: Form = "chat"
        if self.type == "completions":
            form = "completions"
        elif self.provider == dialects.SERVING_PROVIDER:
            form = "one_message"
        return ChatConnector(self.url, dialects.of_provider(self.provider), generation, form=form)


@dataclass(frozen=True)
class OpenAIServer:
    endpoint: OpenAI
    name: str | None
    serves: str | None
    dialect: dialects.Dialect

    @property
    def address(self) -> str:
        return f"{public_url(self.endpoint.at(''))} {self.name}"

    def chat_connector(self, generation: Generation) -> ChatConnector:
        url = self.endpoint.at("/chat/completions")
        return ChatConnector(url, self.dialect, generation, model=self.name)


def find_route(endpoint: Gateway, fetch: Fetch) -> Route:
    name = quote(endpoint.route, safe="")
    if found := get_json(endpoint.at(f"{_BUILT_IN}/get", f"name={name}"), fetch).get("endpoint"):
        mappings = found.get("model_mappings", [])
        primary = [each for each in mappings if each.get("linkage_type") != "FALLBACK"]
        models = [each.get("model_definition", {}) for each in primary]
        providers = {model.get("provider", "") for model in models}
        serves = sorted(f"{model.get('provider')}/{model.get('model_name')}" for model in models)
        url = endpoint.at(f"/gateway/{name}/mlflow/invocations")
        provider = providers.pop() if len(providers) == 1 else ""
        return Route(endpoint.route, url, provider, ", ".join(serves), None)
    for path, (_, prefix) in _STANDALONE.items():
        found = get_json(endpoint.at(path + name), fetch)
        if model := found.get("model"):
            provider = model.get("provider", "")
            route_type = found.get("endpoint_type") or found.get("route_type") or ""
            url = endpoint.at(f"{prefix}/{name}/invocations")
            serves_one = f"{provider}/{model.get('name')}"
            return Route(endpoint.route, url, provider, serves_one, route_type.rpartition("/")[2])
    raise ConfigError(
        f"The gateway at {public_url(endpoint.url)} has no route {endpoint.route!r}. "
        + hint(endpoint.route, list_routes(endpoint, fetch))
    )


def list_routes(endpoint: Gateway, fetch: Fetch) -> list[str]:
    lists = {f"{_BUILT_IN}/list": "endpoints"} | {
        path: key for path, (key, _) in _STANDALONE.items()
    }
    for path, key in lists.items():
        listing = get_json(endpoint.at(path), fetch)
        if listing is not _ABSENT:
            return [route["name"] for route in listing.get(key, [])]
    raise ConfigError(
        f"There is no MLflow AI gateway at {public_url(endpoint.url)}. Give the server's own "
        "address, without a route's path."
    )


def find_openai_server(endpoint: OpenAI, fetch: Fetch, *, look_closely: bool) -> OpenAIServer:
    """`look_closely` spends two more requests on servers that their model list does not name."""
    parts = urlsplit(endpoint.url)
    if parts.path.rstrip("/").endswith(("/completions", "/embeddings")):
        raise ConfigError("endpoint.url: give the base URL, as OpenAI's clients take it (…/v1).")
    listed = get_json(endpoint.at("/models"), fetch, optional=True).get("data")
    entries = listed if isinstance(listed, list) else []
    models = {each["id"]: each for each in entries if isinstance(each, dict) and "id" in each}
    only = next(iter(models)) if len(models) == 1 else None
    dialect = _dialect(endpoint, models, fetch if look_closely else None)
    name = endpoint.name or only
    if name is None and models and dialect is not dialects.AZURE:
        raise ConfigError(f"endpoint.name: the server has several models. {hint('', models)}")
    # Other servers take names that they do not list.
    if dialect in (dialects.OPENAI, dialects.VLLM) and models and name not in models:
        raise ConfigError(f"endpoint.name: no model {name!r} is served. {hint(str(name), models)}")
    # llama.cpp answers to any name, and vLLM gives the weights behind a name as `root`.
    serves = only if dialect is dialects.LLAMA_CPP else models.get(name, {}).get("root")
    return OpenAIServer(endpoint, name, serves or name, dialect)


def _dialect(endpoint: OpenAI, models: dict[str, Any], fetch: Fetch | None) -> dialects.Dialect:
    parts = urlsplit(endpoint.url)
    host = parts.hostname or ""
    if host.endswith("api.openai.com"):
        return dialects.OPENAI
    if host.endswith(".openai.azure.com") or "/openai/deployments/" in parts.path:
        return dialects.AZURE
    for model in models.values():
        if (owner := str(model.get("owned_by"))) in _OWNERS:
            return _OWNERS[owner]
    if fetch is not None:
        root = parts._replace(path=parts.path.rstrip("/").removesuffix("/v1"), query="").geturl()
        if get_json(f"{root}/info", fetch, optional=True).get("router") == "text-generation-router":
            return dialects.TGI
        if "/load_model" in get_json(f"{root}/openapi.json", fetch, optional=True).get("paths", ()):
            return dialects.TRANSFORMERS
    return dialects.COMPATIBLE


_ABSENT: dict[str, Any] = {}


def get_json(url: str, fetch: Fetch, *, optional: bool = False) -> dict[str, Any]:
    """The JSON object at a URL, or an empty one if the server has no such thing.

    An `optional` page may also be forbidden or broken: many servers that answer calls have none.
    """
    response = fetch(Request(url))
    if response.status == 200:
        try:
            return msgspec.json.decode(response.body, type=dict[str, Any])
        except (ValueError, RecursionError):
            return _ABSENT
    failure = failure_of(response)
    # OpenAI's restricted keys may call a model yet not list them.
    wrong_token = response.status in (401, 407) and "scope" not in failure.message
    if response.status in (400, 404, 405) or (optional and not wrong_token):
        return _ABSENT
    raise EndpointError(f"{public_url(url)} answered {failure.message}")
