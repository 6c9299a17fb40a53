"""Says where a run's store is, in a form that can travel to executors."""

import os
import shutil
import tempfile
import uuid
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rowcall_connectors.endpoints import public_url
from rowcall_connectors.errors import ConfigError

_POSTGRES_SCHEMES = ("postgresql://", "postgres://", "postgresql+psycopg://")


@dataclass(frozen=True, repr=False)
class Location:
    address: str
    per_executor: bool = False
    """Then `address` is a file name, and each executor has such a file of its own."""
    temporary: bool = False
    """Whether it ends with the process or the application that made it."""

    @property
    def is_postgres(self) -> bool:
        return self.address.startswith(_POSTGRES_SCHEMES)

    def path(self) -> Path:
        if not self.per_executor:
            return Path(self.address)
        # Spark removes its local directories when the application ends.
        folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir()
        return Path(folder, self.address)


class PrivateStore:
    """A processor's own store: a temporary file, made when first needed and removed with it."""

    of_job = False
    """Whether a job uses it, which evaluates each row once and can keep max_cost by itself."""
    warned = False
    """Whether the user has heard that executors do not share it."""

    @cached_property
    def on_this_machine(self) -> Location:
        folder = tempfile.mkdtemp(prefix="rowcall-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Location(str(Path(folder, "answers.db")), temporary=True)

    @cached_property
    def on_each_executor(self) -> Location:
        return Location(f"rowcall-{uuid.uuid4().hex}.db", per_executor=True, temporary=True)


def named_store(store: str) -> Location:
    if store.startswith(_POSTGRES_SCHEMES):
        return Location(store)
    if "://" in store:
        raise ConfigError(f"store: {public_url(store)} is neither a path nor a postgresql:// URL.")
    return Location(str(Path(store).expanduser().resolve()))
