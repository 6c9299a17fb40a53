"""Spark's own servers, on loopback only: a Connect server, and a standalone master with workers."""

import socket
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from rowcall_jobs.demo.process import (
    HOST,
    free_port,
    local_environment,
    process_group,
)

SPARK_HOME = Path(find_spec("pyspark").origin).parent


def spark_settings(scratch):
    return {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.driver.extraJavaOptions": f'-Dderby.system.home="{scratch}"',
        "spark.local.dir": str(scratch / "local"),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
    }


def submit_command(master, settings, *arguments):
    flags = (f"--conf={name}={value}" for name, value in settings.items())
    return [SPARK_HOME / "bin/spark-submit", f"--master={master}", *flags, *arguments]


def spark_environment(python=sys.executable):
    return local_environment() | {"SPARK_HOME": str(SPARK_HOME), "PYSPARK_PYTHON": str(python)}


def wait_until(condition, log, process=None, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        alive = process is None or process.poll() is None
        assert alive and time.monotonic() < deadline, log.read_text(errors="replace")[-4000:]
        time.sleep(0.05)
    return found


def listens(port):
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True
    return False


@contextmanager
def connect_server(master, settings, folder, env=None):
    port, log = free_port(), folder / "connect.log"
    binding = {"spark.connect.grpc.binding.address": HOST, "spark.connect.grpc.binding.port": port}
    server = "--class=org.apache.spark.sql.connect.service.SparkConnectServer"
    command = submit_command(master, settings | binding, server)
    with process_group(command, log, env or spark_environment()) as process:
        wait_until(lambda: listens(port), log, process)
        yield f"sc://{HOST}:{port}"
