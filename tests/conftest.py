"""Servers and the Spark session. Each starts when a test first asks for it, and is then shared."""

import os
import sys

import pytest

from rowcall_jobs.demo import servers
from rowcall_jobs.demo.process import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)
pytest_plugins = ["tests.support.fake_llm", "tests.support.frames", "tests.support.stores"]


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with servers.mlflow_server(folder, log=folder / "mlflow.log") as server:
        yield server


@pytest.fixture(scope="session")
def small_llm(tmp_path_factory):
    with servers.llm_server(log=tmp_path_factory.mktemp("llm") / "llm.log") as server:
        yield server


@pytest.fixture(scope="session")
def spark(tmp_path_factory, pytestconfig):
    from pyspark.sql import SparkSession

    scratch = tmp_path_factory.mktemp("spark")
    os.environ["PYSPARK_PYTHON"] = sys.executable
    # Workers unpickle functions from tests.support, and from wherever this process finds rowcall.
    worker_path = filter(None, [str(pytestconfig.rootpath), os.environ.get("PYTHONPATH")])
    session = (
        SparkSession.builder.master("local[2]")
        .appName("rowcall-tests")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.extraJavaOptions", f'-Dderby.system.home="{scratch}"')
        .config("spark.executorEnv.PYTHONPATH", os.pathsep.join(worker_path))
        .config("spark.local.dir", str(scratch / "local"))
        .config("spark.sql.warehouse.dir", str(scratch / "warehouse"))
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.session.timeZone", "UTC")
        .getOrCreate()
    )
    yield session
    session.stop()
