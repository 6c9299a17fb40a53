"""The README's chart: what share of each endpoint every client used, and what it lost."""

from dataclasses import dataclass
from pathlib import Path

_TITLES = {
    "wide": "512 slots, queues",
    "narrow": "24 slots, then 429",
    "quota": "100 a second, then 429",
}
_NAMES = {
    "requests": "requests UDF",
    "aiohttp": "aiohttp UDF",
    "daft": "Daft",
    "litellm": "LiteLLM",
}


@dataclass(frozen=True)
class Result:
    workload: str
    client: str
    rows: int
    share: float | None
    rows_per_second: float
    lost: int
    wrong: int
    paid_twice: int
    refusals: int


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.6), dpi=130, layout="constrained")
    figure.supxlabel("Share of the endpoint's capacity, with default settings", fontsize=10)
    panels = figure.subplots(1, len(_TITLES))
    for axes, (workload, title) in zip(panels, _TITLES.items(), strict=True):
        shown = [result for result in results if result.workload == workload]
        bars = axes.barh(
            [_NAMES.get(result.client, result.client) for result in shown],
            [result.share or 0 for result in shown],
            color=["#3660dc" if result.client == "rowcall" else "#c3c8d4" for result in shown],
        )
        axes.bar_label(bars, list(map(_label, shown)), padding=4, fontsize=9)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xlim=(0, 1.65), xticks=[0, 0.5, 1])
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    figure.savefig(path)


def _label(result: Result) -> str:
    lost = f", loses {result.lost / result.rows:.1%}" if result.lost else ""
    return f"{result.share:.2f}{lost}"
