"""A real PostgreSQL server, and a fixture that runs a test over each kind of store."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

PASSWORD = "very-secret-password"


def _programs():
    """Debian keeps the server's programs off PATH; `make test` may have put them in .venv."""
    own = Path(__file__).parents[2] / ".venv/programs/bin"
    folders = [*Path("/usr/lib/postgresql").glob("*/bin"), os.environ["PATH"], own]
    initdb = shutil.which("initdb", path=os.pathsep.join(map(str, folders)))
    assert initdb, "PostgreSQL's server is not installed. `make test` installs it."
    return Path(initdb).resolve().parent


class Postgres:
    def __init__(self, folder):
        self._folder, self._programs = folder, _programs()
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        setup = ["-Ddata", "-Urowcall", "--pwfile=password", "-Ascram-sha-256", "--no-sync"]
        assert self._start("initdb", *setup).wait() == 0, (folder / "log").read_text()

    def url(self, database="postgres"):
        return f"postgresql://rowcall:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"store_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self, *settings):
        arguments = ["-Ddata", "-h127.0.0.1", f"-p{self.port}", "-k", "", *settings]
        self._server = self._start("postgres", *arguments)
        self.pid = self._server.pid
        while self._server.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return
            time.sleep(0.1)
        raise AssertionError((self._folder / "log").read_text())

    def crash(self):
        """Stops at once, with no checkpoint and no goodbye to clients."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def _start(self, program, *arguments):
        with (self._folder / "log").open("ab") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(
                command, cwd=self._folder, user=self._user, stdout=log, stderr=log
            )


@contextmanager
def postgres_server(*settings):
    with tempfile.TemporaryDirectory(prefix="rowcall-postgres-") as folder:
        server = Postgres(Path(folder))
        server.start(*settings)
        try:
            yield server
        finally:
            server.crash()


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "answers.db")
