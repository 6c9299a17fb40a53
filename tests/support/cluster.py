"""A standalone master with two workers, on which only the built wheel is installed."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Client
from pathlib import Path

import psutil

from rowcall_jobs.demo.process import HOST, free_port, process_group
from tests.support.spark_servers import (
    SPARK_HOME,
    spark_environment,
    spark_settings,
    submit_command,
    wait_until,
)

ROOT = Path(__file__).parents[2]
# Two names for 127.0.0.1, since Spark never runs a speculative task on the host of the original.
WORKERS = (HOST, "localhost")
_STARTS_SOONER = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def _python_with_wheel(folder):
    """Borrows this environment's libraries, but not the link that leads it to the checkout."""
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    venv.create(own := folder / "venv", symlinks=True)
    python = own / "bin/python"
    install = ["install", "--no-deps", "--no-index", *folder.glob("*.whl")]
    pip = [sys.executable, "-m", "pip", f"--python={python}"]
    subprocess.run([*pip, *install], check=True, capture_output=True)
    (next(own.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    return python


class Driver:
    """A running spark-submit of cluster_driver.py. Calling a method runs it there."""

    def __init__(self, process, connection):
        self.process, self._connection = process, connection

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            self._connection.send((name, arguments, keywords))
            result, error = self._connection.recv()
            if error is not None:
                raise RuntimeError(error)
            return result

        return call


class Cluster:
    def __init__(self, folder, stack, cores_each):
        self._cores_each = cores_each
        self.folder, self.python = folder, _python_with_wheel(folder)
        self.env = spark_environment(self.python) | {
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
            "SPARK_DAEMON_JAVA_OPTS": _STARTS_SOONER,
            "SPARK_LOCAL_DIRS": str(folder / "local"),
            "PYTHONPATH": "",
        }
        self.url = f"spark://{HOST}:{(port := free_port())}"

        def start(name, kind, host, *arguments):
            where = ["--host", host, "--webui-port", "0"]
            command = [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{kind}", *where]
            return stack.enter_context(
                process_group([*command, *arguments], folder / name, self.env)
            )

        log = folder / "master.log"
        self.master = start(log.name, "master.Master", HOST, "--port", str(port))
        wait_until(lambda: "New state: ALIVE" in log.read_text(), log, self.master)
        size = ["--cores", str(cores_each), "--memory", "1g"]
        self.workers = [
            start(
                f"{host}.log", "worker.Worker", host, *size, "--work-dir", folder / host, self.url
            )
            for host in WORKERS
        ]
        self._application, self._running = stack.enter_context(ExitStack()), None

    def settings(self, more=()):
        usual = {
            "spark.cores.max": len(WORKERS) * self._cores_each,
            "spark.executor.cores": self._cores_each,
            "spark.executor.extraJavaOptions": _STARTS_SOONER,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
        }
        return spark_settings(self.folder) | usual | dict(more)

    def submit(self, script, *arguments):
        """Runs a script to its end."""
        self.end_application()
        command = submit_command(self.url, self.settings(), self._copy(script), *arguments)
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        )

    def driver(self, settings=()):
        """The running application if it has these settings, else a new one in its place."""
        if self._running is None or self._running[0] != settings:
            self.end_application()
            self._running = settings, self._application.enter_context(self._driver(settings))
        return self._running[1]

    def end_application(self):
        self._application.close()
        self._running = None

    @contextmanager
    def _driver(self, settings):
        script, log = Path(__file__).with_name("cluster_driver.py"), self.folder / "driver.log"
        # A socket's path must be short.
        with tempfile.TemporaryDirectory() as folder:
            address = os.fspath(Path(folder, "socket"))
            command = submit_command(self.url, self.settings(settings), self._copy(script), address)
            with process_group(command, log, self.env) as process:
                wait_until(Path(address).exists, log, process)
                with Client(address) as connection:
                    yield Driver(process, connection)

    def _copy(self, script):
        """Python puts a script's folder on the path, and that must not be the checkout."""
        return shutil.copy(script, self.folder)

    def executors(self):
        workers = (psutil.Process(worker.pid) for worker in self.workers)
        return [child for each in workers for child in each.children() if child.name() == "java"]


@contextmanager
def standalone_cluster(cores_each=2):
    with tempfile.TemporaryDirectory(prefix="rowcall-cluster-") as folder, ExitStack() as stack:
        yield Cluster(Path(folder), stack, cores_each)
