"""What a report holds, as plain text. The terminal and the page both draw from it."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from rich.console import RenderableType

Tone = Literal["plain", "muted", "strong", "good", "bad"]

# Control characters drive a terminal, and the direction marks reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REPR_WIDTH = 110
_PAGE_CHARS = 10_000


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = "plain"
    note: str = ""
    """Smaller text below."""


@dataclass(frozen=True)
class Heading:
    text: str
    is_figure: bool = False


Exchange = list[tuple[str, str]]
"""A request, as labelled parts."""


@dataclass(frozen=True)
class Grid:
    headings: list[Heading]
    rows: list[list[Cell]]
    requests: list[Exchange] = field(default_factory=list)
    """One for each row, if any."""


@dataclass(frozen=True)
class Section:
    title: str
    tiles: list[tuple[str, Cell]] = field(default_factory=list)
    grid: Grid | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class View:
    kind: str
    title: str
    facts: list[str]
    sections: list[Section]


def printable(text: str) -> str:
    text = text.replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def abridged(text: str, most: int = _PAGE_CHARS) -> str:
    """Without its middle, since a prompt's instructions stand at either end."""
    if (more := len(text) - most) <= 0:
        return text
    return f"{text[: most // 2]}… ({more:,} characters left out) …{text[-(most // 2) :]}"


class Report(ABC):
    """Can be shown in a terminal, in a notebook and as a page. None of that scans unless asked."""

    @abstractmethod
    def _view(self, *, forecast: bool) -> View: ...

    @property
    @abstractmethod
    def _has_forecast(self) -> bool: ...

    def show(self, forecast: bool = False) -> None:
        """Prints the report, or displays it in a notebook."""
        from rich.console import Console

        from rowcall.preview import page, terminal

        view, console = self._view(forecast=forecast), Console()
        if console.is_jupyter:
            from IPython.display import display_html

            display_html(page.fragment(view), raw=True)
        else:
            console.print(terminal.draw(view))

    def as_html(self, forecast: bool = False) -> str:
        """A whole page that loads nothing and runs no script."""
        from rowcall.preview import page

        return page.document(self._view(forecast=forecast))

    def _repr_html_(self) -> str:
        from rowcall.preview import page

        return page.fragment(self._view(forecast=self._has_forecast))

    def __rich__(self) -> "RenderableType":
        from rowcall.preview import terminal

        return terminal.draw(self._view(forecast=self._has_forecast))

    def __repr__(self) -> str:
        from rich.console import Console

        console = Console(width=_REPR_WIDTH, color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())
