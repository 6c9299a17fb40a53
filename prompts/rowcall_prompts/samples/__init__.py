"""The bundled prompts: one YAML file each, named for the sample."""

from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

_SUFFIX = ".yaml"


def sample_names() -> list[str]:
    found = (file.name for file in files(__name__).iterdir())
    return sorted(name.removesuffix(_SUFFIX) for name in found if name.endswith(_SUFFIX))


def read_sample(name: str) -> dict[str, Any]:
    """The sample's `description`, `messages`, `returns` and `params`."""
    text = files(__name__).joinpath(name + _SUFFIX).read_text(encoding="utf-8")
    return dict(YAML(typ="safe").load(text))
