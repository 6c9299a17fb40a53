"""Runs MLflow's own scoring app for each model in a folder, at /NAME, in one process.

A `mlflow models serve` for each would take several seconds to start.
"""

import argparse
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from mlflow.pyfunc import load_model, scoring_server


class Apps(FastAPI):
    """Loads a model on first use, and again when its link in the folder is pointed elsewhere."""

    def __init__(self, folder):
        super().__init__()
        self.get("/health")(lambda: "ok")
        self._folder, self._apps = folder, {}

    async def __call__(self, scope, receive, send):
        name = scope.get("path", "/").split("/")[1]
        path = (self._folder / name).resolve()
        if not (path / "MLmodel").exists():
            return await super().__call__(scope, receive, send)
        if path not in self._apps:
            self._apps[path] = scoring_server.init(load_model(str(path)))
        return await self._apps[path](scope | {"root_path": f"/{name}"}, receive, send)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    given = parser.parse_args()
    uvicorn.run(Apps(given.folder), host=given.host, port=given.port, log_level="warning")
