"""Reads a job file's YAML, and tells the line of each setting that is wrong."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from rowcall_connectors.errors import ConfigError
from rowcall_connectors.settings import Problem, SettingsError

Where = tuple[str | int, ...]

_MOST_BYTES = 2**20
_MOST_VALUES = 100_000
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_PROMPTS = ("system", "prompt")
_NEVER_EXPANDED = (*_PROMPTS, "notes")
_QUOTE_IT = "Put text that holds ': ', ' #' or a leading brace in quotes, or below a | sign."


class JobFileError(SettingsError):
    """Wrong settings, each with its line."""

    def __init__(self, path: Path, lines: list[int], *problems: Problem) -> None:
        super().__init__(*problems)
        self.args = (path, lines, *problems)
        self.path = path
        self.lines = lines

    def __str__(self) -> str:
        located = zip(self.lines, self.problems, strict=True)
        return "\n".join(f"{self.path}, line {line}: {problem}" for line, problem in located)


class _Constructor(SafeConstructor):
    """No setting is a date, so what looks like one stays text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class JobFile:
    def __init__(
        self, path: str | os.PathLike[str], text: str | None = None, *, expand: bool = True
    ) -> None:
        """`text` stands in for what the file holds. Without `expand`, `${NAME}` stays as it is."""
        self.path = Path(path)
        self._expand = expand
        self.folder = self.path.absolute().parent
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _Constructor
        try:
            self._root: Node | None = yaml.compose(self._read() if text is None else text)
            self._values = self._root and yaml.constructor.construct_document(self._root)
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except (YAMLError, RecursionError, TypeError, ValueError):
            raise ConfigError(f"{path} is not YAML text, or is nested too deeply.") from None
        if not isinstance(self._values, dict):
            raise ConfigError(f"{path} is not a job file. `rowcall init DATA` writes one.")

    def section(self, name: str) -> Any:
        """A top-level value, with the environment's variables filled in."""
        self._values_left = _MOST_VALUES
        try:
            return self._expanded(self._values.get(name), (name,))
        except RecursionError:
            raise SettingsError(Problem((name,), "Holds itself, through an alias.")) from None

    def sections(self) -> dict[str, Any]:
        return {str(name): self.section(name) for name in self._values}

    @contextmanager
    def located(self, *under: str | int) -> Iterator[None]:
        """Adds the file and the line to the settings errors that are raised inside."""
        try:
            yield
        except SettingsError as error:
            problems = [Problem((*under, *path), message) for path, message in error.problems]
            lines = [self._line(problem.path) for problem in problems]
            raise JobFileError(self.path, lines, *problems) from None

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                text = file.read(_MOST_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read the job file {self.path}: {error.strerror}.") from None
        if len(text) > _MOST_BYTES:
            raise ConfigError(f"{self.path} is over 1 MB, so it is not a job file.")
        return text

    def _syntax_error(self, error: MarkedYAMLError) -> JobFileError:
        # ruamel's own text quotes the line or the value, and that may hold a password.
        if isinstance(error, DuplicateKeyError):
            message = "This key is given twice. Remove one."
        elif "'\\t'" in str(error.problem):
            message = "YAML takes no tab here. Indent with spaces."
        else:
            message = f"This is not valid YAML: {error.problem}. {_QUOTE_IT}"
        opened = error.context_mark if "quoted scalar" in (error.context or "") else None
        return JobFileError(
            self.path, [(opened or error.problem_mark).line + 1], Problem((), message)
        )

    def _expanded(self, value: Any, where: Where) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            raise SettingsError(Problem(where[:1], f"Holds over {_MOST_VALUES:,} values."))
        if isinstance(value, dict):
            return {key: self._expanded(each, (*where, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [self._expanded(each, (*where, index)) for index, each in enumerate(value)]
        if self._expand and isinstance(value, str) and where[-1] not in _NEVER_EXPANDED:
            return _VARIABLE.sub(lambda found: _variable(found, where), value)
        return value

    def _line(self, where: Where) -> int:
        """The line of the setting, or else of the nearest one around it."""
        node, line = self._root, 0
        for step in where:
            if isinstance(node, MappingNode):
                found = [(key, value) for key, value in node.value if key.value == str(step)]
            elif isinstance(node, SequenceNode) and isinstance(step, int):
                found = [(item, item) for item in node.value[step : step + 1]]
            else:
                found = []
            if found:
                line, node = found[-1][0].start_mark.line, found[-1][1]
        return line + 1


def _variable(found: re.Match[str], where: Where) -> str:
    escaped, name = found.groups()
    if escaped:
        return found[0][1:]
    if name not in os.environ:
        raise SettingsError(Problem(where, f"The environment variable {name} is not set."))
    return os.environ[name]


def path_from(folder: Path, path: str) -> str:
    """A URL as it is, and any other path as seen from `folder`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", path):
        return path
    return os.path.normpath(folder / Path(path).expanduser())


def processor_settings(given: Any, folder: Path) -> dict[str, Any]:
    """One processor as a job file states it, made into keywords for `Processor`."""
    if not isinstance(given, dict):
        raise SettingsError(Problem((), "Needs settings, such as `model` and `prompt`."))
    settings = {str(name): value for name, value in given.items()}
    for name in _PROMPTS:
        if isinstance(settings.get(name), dict | list):
            raise SettingsError(Problem((name,), f"Must be text. {_QUOTE_IT}"))
    if isinstance(store := settings.get("store"), str):
        settings["store"] = path_from(folder, store)
    if isinstance(endpoint := settings.get("endpoint"), dict):
        settings["endpoint"] = _endpoint_settings(dict(endpoint), folder)
    return settings


def _endpoint_settings(endpoint: dict[str, Any], folder: Path) -> dict[str, Any]:
    if "token" in endpoint:
        advice = "A job file cannot hold a token. Name its environment variable in `token_env`."
        raise SettingsError(Problem(("endpoint", "token"), advice))
    if isinstance(bundle := endpoint.get("ca_bundle"), str):
        endpoint["ca_bundle"] = path_from(folder, bundle)
    # Last, so that a file beside the job never hides an installed module.
    if endpoint.keys() & {"function", "token_provider"} and str(folder) not in sys.path:
        sys.path.append(str(folder))
    return endpoint


@contextmanager
def only_processor(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """The keywords of a job file's one processor. Errors raised inside get their line."""
    file = JobFile(path)
    with file.located():
        given = file.section("processor")
        if isinstance(given, list) and len(given) != 1:
            several = f"Lists {len(given)} processors, and just one is needed here."
            raise SettingsError(Problem(("processor",), several))
    listed = isinstance(given, list)
    with file.located("processor", *([0] if listed else [])):
        yield processor_settings(given[0] if listed else given, file.folder)
