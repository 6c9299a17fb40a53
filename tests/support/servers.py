"""Real servers that only the tests need; the others are in rowcall_jobs.demo.servers."""

from contextlib import contextmanager

import msgspec

from rowcall_jobs.demo.process import server_process


@contextmanager
def standalone_gateway(endpoints, folder):
    """Run `mlflow gateway start` on these entries of its config file, and yield its URL."""
    config = folder.resolve() / "gateway.yaml"
    config.write_bytes(msgspec.json.encode({"endpoints": endpoints}))  # JSON is YAML.
    arguments = ["gateway", "start", f"--config-path={config}", "--workers=1"]
    with server_process("mlflow", arguments, log=folder / "gateway.log") as server:
        yield server.url
