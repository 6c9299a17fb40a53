"""How the commands print."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console


def console(*, stderr: bool = False) -> "Console":
    """Prints users' and models' text as it is, never as markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_record(record: dict[str, Any], as_json: bool) -> None:
    """As JSON, or as YAML without what is empty."""
    import sys

    from ruamel.yaml import YAML

    if as_json:
        print_json(record)
    else:
        YAML().dump({name: value for name, value in record.items() if value}, sys.stdout)
