"""Which rows a preview tries."""

import random
from typing import Annotated

from pydantic import Field, model_validator
from typing_extensions import Self

from rowcall_connectors.errors import ConfigError
from rowcall_connectors.settings import Settings

_TOP_ROWS = 3
_MOST_MATCHING_ROWS = 20


class Selection(Settings):
    top: int | None = Field(None, ge=1)
    rows: list[Annotated[int, Field(ge=0)]] | None = Field(None, min_length=1)
    where: str | None = None
    random: int | None = Field(None, ge=1)
    seed: int | None = None

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if sum(way is not None for way in (self.top, self.rows, self.random)) > 1:
            raise ValueError("Give only one of top, rows and random.")
        return self

    @property
    def most(self) -> int:
        """How many of the first rows are tried. A condition may match a million."""
        return self.top or (_TOP_ROWS if self.where is None else _MOST_MATCHING_ROWS)

    def positions(self, count: int) -> list[int]:
        """Among `count` rows that match `where`."""
        if self.random is not None:
            return sorted(random.Random(self.seed).sample(range(count), min(self.random, count)))
        if self.rows is None:
            return list(range(min(self.most, count)))
        if beyond := [row for row in self.rows if row >= count]:
            raise ConfigError(
                f"rows: there is no row {beyond[0]}. The data has {count} rows, counted from 0."
            )
        return self.rows
