"""Finds out which protocol a serving URL speaks and what is behind it, without running a model."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
import pyarrow as pa
from pyarrow import types

from rowcall_connectors.endpoints import Serving, public_url
from rowcall_connectors.errors import ConfigError, EndpointError, hint
from rowcall_connectors.probe import get_json
from rowcall_connectors.serving.casts import is_number
from rowcall_connectors.serving.scoring import MOST_ROWS, PARQUET, ScoringServer
from rowcall_connectors.serving.signature import ANY, Field, Signature
from rowcall_connectors.serving.tensors import Tensor
from rowcall_connectors.serving.v2 import PIPELINE_INPUT, V2Model
from rowcall_connectors.status import failure_of
from rowcall_connectors.wire import Fetch, Request

Served = ScoringServer | V2Model

_ROUTE = re.compile(
    r"(?P<root>.*?)(?:(?P<scoring>/invocations)|(?P<v2>/v2)"
    r"(?:/models/(?P<name>[^/]+)(?:/versions/(?P<version>[^/]+))?(?:/infer)?)?)?/*"
)
# MLflow 2.22 reads a null boolean as False, and this release is known not to.
_KEEPS_NULL_BOOLEANS = (3, 19)


def find_served(
    given: Serving, fetch: Fetch, signature: Signature, registered_as: str | None
) -> Served:
    """`signature` is the registered version's, and empty if there is none."""
    parts = urlsplit(given.url)
    route = _ROUTE.fullmatch(parts.path)
    assert route is not None
    endpoint = given.replace(
        url=parts._replace(path=route["root"]).geturl(),
        protocol=given.protocol or (route["scoring"] and "mlflow") or (route["v2"] and "v2"),
        name=given.name or (route["name"] and unquote(route["name"])),
        version=given.version or (route["version"] and unquote(route["version"])),
    )
    server = get_json(endpoint.at("/v2"), fetch, optional=True)
    if endpoint.protocol == "v2" or "extensions" in server or "name" in server:
        return _find_v2(endpoint, fetch, server, signature, registered_as)
    ping = fetch(Request(endpoint.at("/ping")))
    if ping.status == 404 and endpoint.protocol is None:
        raise ConfigError(
            f"{public_url(endpoint.url)} is neither an MLflow scoring server (/ping) nor a V2 "
            "server (/v2). Check the URL, or set endpoint.protocol if a proxy hides those pages."
        )
    if ping.status in (502, 503, 504) or (ping.status != 200 and endpoint.protocol is None):
        raise EndpointError(f"{public_url(endpoint.url)} answered {failure_of(ping).message}")
    if endpoint.content_type or endpoint.version:
        raise ConfigError("endpoint: content_type and version are for V2, not a scoring server.")
    return _scoring_server(endpoint, fetch, signature, on_mlserver=False)


def _scoring_server(
    endpoint: Serving, fetch: Fetch, signature: Signature, *, on_mlserver: bool
) -> ScoringServer:
    url = endpoint.at("/invocations")
    stated = re.match(rb'"?(\d+)\.(\d+)\.', fetch(Request(endpoint.at("/version"))).body)
    release = tuple(map(int, stated.groups())) if stated else ()
    takes_parquet = False
    if release >= (3,) and not on_mlserver:
        # A server that reads Parquet complains about this file; any other, about its type.
        answer = fetch(Request(url, b"", PARQUET))
        takes_parquet = answer.status == 400 and b"Parquet" in answer.body
    if release >= (2,) and signature.params is None and not on_mlserver:
        # Without a registry, only its complaint tells that a model wants its rows as `inputs`.
        answer = fetch(Request(url, b"{}"))
        if answer.status == 400 and b"type hint" in answer.body:
            signature = Signature((Field(None, ANY, required=False),), from_type_hint=True)
    keeps_nulls = release >= _KEEPS_NULL_BOOLEANS
    return ScoringServer(url, signature, takes_parquet, keeps_nulls, on_mlserver, endpoint.outputs)


def _find_v2(
    endpoint: Serving,
    fetch: Fetch,
    server: dict[str, Any],
    registered: Signature,
    registered_as: str | None,
) -> Served:
    loaded = _loaded_models(endpoint, fetch)
    name, version = _choose(endpoint, loaded, registered_as)
    path = f"/v2/models/{quote(name, safe='')}"
    path += f"/versions/{quote(version, safe='')}" if version else ""
    serves = "/".join(filter(None, [name, version]))
    metadata = get_json(endpoint.at(path), fetch)
    if not metadata:
        known = ["/".join(filter(None, each)) for each in loaded]
        listing = f" {hint(serves, known)}" if known else ""
        raise ConfigError(f"{public_url(endpoint.url)} serves no model {serves!r}.{listing}")
    if (ready := fetch(Request(endpoint.at(f"{path}/ready")))).status not in (200, 404):
        raise EndpointError(f"The model {serves!r} is not ready (HTTP {ready.status}).")
    try:
        inputs, outputs = (
            msgspec.convert(metadata.get(part) or [], list[Tensor])
            for part in ("inputs", "outputs")
        )
    except msgspec.ValidationError as error:
        raise EndpointError(f"The metadata of {serves!r} is malformed: {error}") from None
    # A server's name can be changed in its settings, but only MLServer has this page.
    on_mlserver = server.get("name") == "mlserver" or "paths" in get_json(
        endpoint.at("/v2/docs/dataplane.json"), fetch, optional=True
    )
    has_rows = all(each.shape[:1] in ([-1], [1]) for each in inputs)
    model = V2Model(
        url=endpoint.at(f"{path}/infer"),
        serves=serves,
        signature=_merged(registered, inputs, outputs, has_rows=has_rows),
        on_mlserver=on_mlserver,
        content_type=endpoint.content_type
        or (metadata.get("parameters") or {}).get("content_type"),
        outputs=endpoint.outputs,
        ranks={each.name: len(each.shape) for each in inputs},
        max_rows=_max_rows(endpoint.at(f"{path}/config"), fetch, server, inputs),
        has_rows=has_rows,
        listed_outputs=tuple(each.name for each in outputs),
    )
    if on_mlserver and fetch(Request(endpoint.at("/ping"))).status == 200:
        return _route_for_mlflow(model, endpoint, fetch, alone=len(loaded) == 1)
    if endpoint.protocol == "mlflow":
        raise ConfigError("endpoint.protocol: this server speaks only V2. Remove the setting.")
    return model


def _loaded_models(endpoint: Serving, fetch: Fetch) -> list[tuple[str, str | None]]:
    """MLServer and Triton have an index, and KServe a list of names."""
    index = fetch(Request(endpoint.at("/v2/repository/index"), b'{"ready":true}'))
    try:
        entries = msgspec.json.decode(index.body, type=list[dict[str, Any]])
        return [(entry["name"], entry.get("version")) for entry in entries]
    except (ValueError, KeyError, RecursionError):
        names = get_json(endpoint.at("/v2/models"), fetch, optional=True).get("models", [])
        return [(name, None) for name in names if isinstance(name, str)]


def _choose(
    endpoint: Serving, loaded: list[tuple[str, str | None]], registered_as: str | None
) -> tuple[str, str | None]:
    names = list(dict.fromkeys(name for name, _ in loaded))
    name = endpoint.name or (names[0] if len(names) == 1 else registered_as)
    if name is None or (names and not endpoint.name and name not in names):
        listing = f" {hint('', names)}" if names else ""
        raise ConfigError(f"endpoint.name: say which of the server's models to call.{listing}")
    versions = [version or "" for each, version in loaded if each == name]
    if endpoint.version is None and versions and all(map(str.isdecimal, versions)):
        # The one that the server would pick, pinned so that a deployment cannot split a run.
        return name, max(versions, key=int)
    return name, endpoint.version


def _max_rows(config_url: str, fetch: Fetch, server: dict[str, Any], inputs: list[Tensor]) -> int:
    if any(each.shape[:1] != [-1] for each in inputs):
        return 1
    if "model_configuration" in server.get("extensions", ()):  # Triton's
        return int(get_json(config_url, fetch, optional=True).get("max_batch_size") or MOST_ROWS)
    return MOST_ROWS


def _merged(
    registered: Signature, inputs: list[Tensor], outputs: list[Tensor], *, has_rows: bool
) -> Signature:
    """The server's own word wins. The registered signature fills in what V2 cannot say."""
    takes = [each.field(has_rows=has_rows) for each in inputs]
    gives = [each.field(has_rows=has_rows) for each in outputs]
    if takes and takes[0].name in ("args", PIPELINE_INPUT) and takes[0].content_type == "str":
        # As `args`, only the first text of a request would be answered.
        generates = takes[0].name == PIPELINE_INPUT and len(takes) == 1 and not gives
        texts = replace(takes[0], name=PIPELINE_INPUT)
        return Signature((texts,), text_generation={} if generates else None)
    takes = [
        # Without a content type, BYTES may be text or not.
        replace(each, item=ANY) if each.item == pa.string() and not each.content_type else each
        for each in takes
    ]
    order = tuple(each.name for each in registered.inputs if each.name)
    return replace(
        registered,
        inputs=_detailed(takes, registered.inputs),
        outputs=_detailed(gives, registered.outputs),
        column_order=order if len(takes) == 1 and takes[0].shape == (len(order),) else (),
    )


def _detailed(stated: list[Field], registered: tuple[Field, ...]) -> tuple[Field, ...]:
    stated = [
        replace(each, name=None) if _is_default_name(each, position) else each
        for position, each in enumerate(stated)
    ]
    if [each.name for each in stated] != [each.name for each in registered]:
        return tuple(stated) or registered
    return tuple(
        replace(own, item=known.item, shape=known.shape, required=known.required)
        if own.item in (ANY, known.item) and (own.shape or ()) in ((), known.shape)
        else own
        for own, known in zip(stated, registered, strict=True)
    )


def _is_default_name(field: Field, position: int) -> bool:
    """MLServer's name for what an MLflow signature leaves unnamed."""
    return field.name in (f"input-{position}", f"output-{position}") and bool(field.content_type)


def _route_for_mlflow(model: V2Model, endpoint: Serving, fetch: Fetch, *, alone: bool) -> Served:
    """MLServer's V2 route fails on some of what MLflow models return; /invocations does not."""
    signature = model.signature
    impossible = any(
        types.is_timestamp(each.item)
        or (each.name is None and (each.item == ANY or types.is_nested(each.item)))
        or (signature.from_type_hint and each.item != pa.string())
        for each in signature.outputs
    ) or any(each.name == "messages" for each in signature.inputs)
    at_risk = any(each.name is None or not is_number(each.item) for each in signature.outputs)
    takes_class = signature.from_type_hint and types.is_struct(signature.inputs[0].item)
    chosen = endpoint.protocol or endpoint.outputs or endpoint.content_type
    preferred = at_risk and not chosen and not takes_class
    if alone and (impossible or preferred or endpoint.protocol == "mlflow"):
        in_columns = model.content_type == "pd"
        inputs = tuple(
            replace(each, shape=None) if in_columns else each for each in signature.inputs
        )
        signature = replace(signature, inputs=inputs)
        server = _scoring_server(endpoint, fetch, signature, on_mlserver=True)
        return replace(server, serves=model.serves)
    shared = (
        "MLServer's /invocations route names no model, so with several loaded it may answer from "
        "the wrong one. Serve this model alone, or with `mlflow models serve`"
    )
    if endpoint.protocol == "mlflow":
        raise ConfigError(f"{shared}, or use protocol: v2.")
    # On a shared server, only the form of its metadata says that this is an MLflow model.
    if impossible and model.content_type == "pd" and set(model.ranks.values()) == {2}:
        raise ConfigError(
            f"MLServer's V2 route cannot encode what {model.serves!r} returns (a list of objects "
            f"or numbers, or a time). {shared}, or have it return a DataFrame without times."
        )
    if takes_class:  # MLflow makes each row of the data frame an instance
        members = (
            Field(each.name, each.type, not each.nullable) for each in signature.inputs[0].item
        )
        return replace(model, signature=replace(signature, inputs=tuple(members)))
    return model
