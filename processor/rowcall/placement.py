"""Where a frame's rows are answered. It decides the store, and which limits can be kept."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    sees_our_files: bool = True
    on_cluster: bool = False
    most_executors: int | None = 1
    """None if Spark's settings do not bound them."""
    streams: bool = False


HERE = Placement()
