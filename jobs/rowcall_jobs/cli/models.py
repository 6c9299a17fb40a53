"""List registered models, show one, or link one to its endpoint."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from rowcall_connectors.errors import ConfigError
from rowcall_jobs.cli.output import print_json

if TYPE_CHECKING:
    from rowcall import ModelInfo

_ENDPOINT_FLAGS = {
    "kind": "gateway, openai or serving (default: gateway, with --route)",
    "url": "where the server is",
    "route": "a gateway's route",
    "name": "the model's name on the server",
    "protocol": "a serving endpoint's protocol: mlflow or v2",
}
_TEXT_FLAGS = {
    "type": "llm, ml or embedding",
    "system": "the system message",
    "prompt": "the user message, with {column} placeholders",
    "saved_prompt": "a sample, or a prompt in MLflow's prompt registry",
    "returns": "the output's type, as Spark DDL",
}


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, command, purpose in (
        ("list", _list, "List the registered models, with their versions and aliases."),
        ("show", _show, "Show a version's stored details and its signature."),
        ("link", _link, "Store details on a version, beside those that it has."),
    ):
        action = actions.add_parser(name, help=purpose, description=purpose)
        if command is not _list:
            action.add_argument("model", metavar="MODEL", help="NAME, NAME/3 or NAME@alias")
        action.add_argument("--registry", metavar="URI", help="default: MLflow's own settings")
        action.add_argument("--json", action="store_true", help="print JSON")
        action.set_defaults(command=command)
        if command is _link:
            _add_details(action)


def _add_details(parser: ArgumentParser) -> None:
    details = parser.add_argument_group("details")
    details.add_argument("--job", metavar="JOB", help="take the details from this job file")
    for name, purpose in (_ENDPOINT_FLAGS | _TEXT_FLAGS).items():
        details.add_argument(f"--{name.replace('_', '-')}", help=purpose)
    details.add_argument("--labels", metavar="A,B", help="the labels that the output is one of")
    for name, example in (("param", "temperature=0"), ("price", "input=0.15")):
        details.add_argument(
            f"--{name}",
            type=_assignment,
            action="append",
            metavar="NAME=VALUE",
            help=f"such as {example}; may be repeated",
        )
    details.add_argument(
        "--remove", action="append", default=[], metavar="DETAIL", help="drop a stored detail"
    )


def _assignment(text: str) -> tuple[str, Any]:
    import msgspec

    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, msgspec.json.decode(value)
    except msgspec.DecodeError:
        return name, value


def _list(arguments: Namespace) -> int:
    from rowcall import list_models

    models = list_models(arguments.registry)
    if arguments.json:
        print_json(models)
        return 0
    for name, versions in models.items():
        shown = (" @".join([version, *aliases]) for version, aliases in versions.items())
        print(f"{name}: {', '.join(shown) or 'no versions'}")
    if not models:
        print("The registry has no models.")
    return 0


def _show(arguments: Namespace) -> int:
    from rowcall import describe

    return _print(describe(arguments.model, arguments.registry), arguments.json)


def _link(arguments: Namespace) -> int:
    from rowcall import Processor, link
    from rowcall.spec import Details
    from rowcall_connectors.errors import hint

    details, registry = {}, arguments.registry
    if arguments.job is not None:
        spec = Processor.from_file(arguments.job).spec
        details = {
            name: each for name, each in spec.given().items() if name in Details.model_fields
        }
        registry = registry or spec.registry
    details |= _flagged(arguments)
    for name in arguments.remove:
        if name not in Details.model_fields:
            raise ConfigError(f"--remove: no detail {name!r}. {hint(name, Details.model_fields)}")
        details[name] = None
    return _print(link(arguments.model, registry, **details), arguments.json)


def _flagged(arguments: Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    details = {name: given[name] for name in _TEXT_FLAGS if name in given}
    if endpoint := {name: given[name] for name in _ENDPOINT_FLAGS if name in given}:
        details["endpoint"] = ({"kind": "gateway"} if "route" in endpoint else {}) | endpoint
    if "labels" in given:
        if "returns" in given:
            raise ConfigError("Give only one of --labels and --returns.")
        details["returns"] = [label.strip() for label in arguments.labels.split(",")]
    pairs = {"params": arguments.param, "price": arguments.price}
    return details | {name: dict(each) for name, each in pairs.items() if each}


def _print(info: "ModelInfo", as_json: bool) -> int:
    import sys

    from ruamel.yaml import YAML

    shown = {"name": info.name, "version": info.version}
    shown |= info.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if as_json:
        print_json(shown)
    else:
        YAML().dump({name: value for name, value in shown.items() if value}, sys.stdout)
    return 0
