"""Says where a run's store is, in a form that can travel to executors."""

import os
import shutil
import tempfile
import uuid
import weakref
from contextlib import suppress
from dataclasses import dataclass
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

    def __init__(self, file_of_job: Path | None = None) -> None:
        """A job's file lasts. Unlike `store=`, a cluster and ML scoring still do without it."""
        self.of_job = file_of_job is not None
        """A job evaluates each row once, and can keep max_cost by itself."""
        self.warned = False
        """Whether the user has heard that executors do not share it."""
        self._name = f"rowcall-{uuid.uuid4().hex}"
        self._location = None if file_of_job is None else Location(str(file_of_job))

    @property
    def on_this_machine(self) -> Location:
        if self._location is None:
            # Threads that get here together all make the same folder.
            folder = Path(tempfile.gettempdir(), self._name)
            with suppress(FileExistsError):
                folder.mkdir(mode=0o700)
                weakref.finalize(self, _remove, folder, os.getpid())
            self._location = Location(str(folder / "answers.db"), temporary=True)
        return self._location

    @property
    def on_each_executor(self) -> Location:
        return Location(f"{self._name}.db", per_executor=True, temporary=True)


def _remove(folder: Path, made_by: int) -> None:
    if os.getpid() == made_by:  # a forked child leaves its parent's answers alone
        shutil.rmtree(folder, ignore_errors=True)


def named_store(store: str) -> Location:
    if store.startswith(_POSTGRES_SCHEMES):
        return Location(store)
    if "://" in store:
        raise ConfigError(f"store: {public_url(store)} is neither a path nor a postgresql:// URL.")
    return Location(str(Path(store).expanduser().resolve()))
