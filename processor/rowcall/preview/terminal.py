"""Draws a report in a terminal. Everything is a `Text`, so nothing is read as markup."""

from collections.abc import Iterator

from rich import box
from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rowcall.preview.view import Cell, Grid, Section, View, printable
from rowcall_connectors.status import shorten

_STYLES = {"plain": "", "muted": "dim", "strong": "bold", "good": "bold green", "bad": "bold red"}
_ACCENT = "bold cyan"
_CELL_CHARS = 160
_REQUEST_CHARS = 1200
_UNBROKEN_CHARS = 16


def draw(view: View) -> RenderableType:
    title = Text.assemble((f"{view.kind} ", _ACCENT), (printable(view.title), "bold"))
    facts = _text("  ·  ".join(view.facts), "dim")
    return Group(title, facts, *(part for each in view.sections for part in _section(each)))


def _section(section: Section) -> Iterator[RenderableType]:
    yield _title(section.title)
    if section.tiles:
        tiles = [Text("\n").join([_text(name, "dim"), _cell(cell)]) for name, cell in section.tiles]
        yield Padding(Columns(tiles, padding=(0, 4)), (0, 1), expand=False)
    if section.grid is not None:
        yield Padding(_table(section.grid), (1 if section.tiles else 0, 0, 0, 0), expand=False)
    if section.warnings:
        yield _labelled([("!", warning) for warning in section.warnings], "bold yellow", "")
    if section.notes:
        yield _labelled([("·", note) for note in section.notes], "dim", "dim")
    if section.grid is not None:
        yield from _first_request(section.grid)


def _first_request(grid: Grid) -> Iterator[RenderableType]:
    """The others differ only in their inputs; the page and the JSON have them all."""
    for cells, request in zip(grid.rows, grid.requests, strict=False):
        if request:
            yield _title(f"Request for {grid.headings[0].text} {cells[0].text}")
            yield _labelled([(label, _cut(text)) for label, text in request], "dim", "")
            return


def _cut(text: str) -> str:
    more = len(text) - _REQUEST_CHARS
    return f"{text[:_REQUEST_CHARS]}… ({more:,} more characters)" if more > 0 else text


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="", border_style="dim")
    table.collapse_padding = False
    for index, heading in enumerate(grid.headings):
        cells = [row[index] for row in grid.rows]
        widest = max(len(text) for cell in cells for text in (cell.text, cell.note))
        table.add_column(
            _text(heading.text, "dim"),
            justify="right" if heading.is_figure else "left",
            no_wrap=heading.is_figure or widest <= _UNBROKEN_CHARS,
            overflow="fold",
        )
    for row in grid.rows:
        table.add_row(*map(_cell, row))
    return table


def _labelled(lines: list[tuple[str, str]], label_style: str, style: str) -> Table:
    table = Table.grid(padding=(0, 1), pad_edge=True)
    table.add_column(no_wrap=True, justify="right")
    table.add_column(overflow="fold")
    for label, text in lines:
        table.add_row(_text(label, label_style), _text(text, style))
    return table


def _title(text: str) -> Text:
    return _text(f"\n{text}", _ACCENT)


def _cell(cell: Cell) -> Text:
    text = Text.assemble(_text(shorten(cell.text, _CELL_CHARS), _STYLES[cell.tone]))
    return text.append(_text(f"\n{shorten(cell.note, _CELL_CHARS)}", "dim")) if cell.note else text


def _text(text: str, style: str) -> Text:
    return Text(printable(text), style)
