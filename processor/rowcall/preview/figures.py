"""Numbers as people read them."""

import math


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quantity(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M")):
        if count >= size:
            return f"{count / size:,.{2 if count < 10 * size else 1}f}{suffix}"
    return f"{count:,.0f}"


def amount(cost: float) -> str:
    """In the price's own currency, with two digits even of a small sum."""
    decimals = 2 if cost <= 0 else max(2, 1 - math.floor(math.log10(cost)))
    return f"{cost:,.{0 if cost >= 1000 else decimals}f}"


def duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    for least, size, unit in ((172_800, 86_400, "days"), (5400, 3600, "h"), (90, 60, "min")):
        if seconds >= least:
            return f"{seconds / size:,.{1 if seconds < 10 * size else 0}f} {unit}"
    return f"{seconds:.{1 if 0 < seconds < 10 else 0}f} s"


def percent(share: float) -> str:
    """Never 100% or 0% by rounding."""
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.0%}"
