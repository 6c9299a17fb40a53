"""Real MLflow and model servers on this machine.

Each context manager starts its server and returns at once; the first use of `url` waits for it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rowcall_jobs.demo.process import ServerError, ServerProcess, direct_session, server_process

SMALL_LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"

_MLFLOW_SETTINGS = {
    # By default the gateway refuses an upstream on plain HTTP or on a private address.
    "MLFLOW_GATEWAY_API_BASE_ALLOWED_SCHEMES": "http,https",
    "MLFLOW_GATEWAY_API_BASE_ALLOW_PRIVATE_IPS": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # No download of a price list.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
# The weights of an LLM live behind its endpoint, so its version has no flavor to load.
_PLACEHOLDER_MLMODEL = b"flavors: {}\n"


@dataclass(frozen=True)
class MlflowServer:
    """A tracking server with its model registry and its built-in AI gateway."""

    server: ServerProcess

    @property
    def url(self) -> str:
        return self.server.url

    def add_route(self, name: str, upstream_url: str, model_name: str = "sim") -> None:
        """Add a gateway route to an OpenAI-compatible URL that needs no key."""
        secret = self._post(
            "3.0/mlflow/gateway/secrets/create",
            secret_name=name,
            provider="openai",
            secret_value={"api_key": "unused"},
            auth_config={"api_base": upstream_url},
        )["secret"]
        definition = self._post(
            "3.0/mlflow/gateway/model-definitions/create",
            name=name,
            secret_id=secret["secret_id"],
            provider="openai",
            model_name=model_name,
        )["model_definition"]
        primary = {
            "model_definition_id": definition["model_definition_id"],
            "linkage_type": "PRIMARY",
            "weight": 1.0,
        }
        self._post(
            "3.0/mlflow/gateway/endpoints/create",
            name=name,
            model_configs=[primary],
            usage_tracking=False,  # Or the server keeps every prompt and answer as a trace.
        )

    def register(self, name: str) -> int:
        """Add a version that stands for an LLM served elsewhere, and return its number."""
        logged = self._post("2.0/mlflow/logged-models", experiment_id="0", name="llm")
        model_id = logged["model"]["info"]["model_id"]
        folder = logged["model"]["info"]["artifact_uri"].removeprefix("mlflow-artifacts:/")
        self._send("PUT", f"2.0/mlflow-artifacts/artifacts/{folder}/MLmodel", _PLACEHOLDER_MLMODEL)
        self._post("2.0/mlflow/registered-models/create", name=name)
        created = self._post(
            "2.0/mlflow/model-versions/create",
            name=name,
            source=f"models:/{model_id}",
            model_id=model_id,
        )
        return int(created["model_version"]["version"])

    def set_alias(self, name: str, alias: str, version: int) -> None:
        self._post(
            "2.0/mlflow/registered-models/alias", name=name, alias=alias, version=str(version)
        )

    def _post(self, path: str, **body: object) -> Any:
        return self._send("POST", path, msgspec.json.encode(body))

    def _send(self, method: str, path: str, body: bytes) -> Any:
        with direct_session() as http:
            reply = http.request(
                method,
                f"{self.url}/api/{path}",
                data=body,
                headers={"Content-Type": "application/json"},
                timeout=60,
            )
        # A registered model is made once and then gains versions.
        repeated = path.endswith("registered-models/create") and "ALREADY_EXISTS" in reply.text
        if not (reply.ok or repeated):
            raise ServerError(f"MLflow answered {path} with {reply.status_code}: {reply.text}")
        return msgspec.json.decode(reply.content)


@dataclass(frozen=True)
class LlmServer:
    """A chat model behind an OpenAI-compatible API."""

    server: ServerProcess
    name: str

    @property
    def url(self) -> str:
        """The address as OpenAI clients take it."""
        return f"{self.server.url}/v1"


@contextmanager
def mlflow_server(state: Path, *, log: Path) -> Iterator[MlflowServer]:
    """Run `mlflow server`, with its database and artifacts in the folder `state`."""
    state = state.resolve()
    arguments = [
        "server",
        f"--backend-store-uri=sqlite:///{state / 'mlflow.db'}",
        f"--artifacts-destination={state / 'artifacts'}",
        "--workers=1",
    ]
    with server_process("mlflow", arguments, log=log, env=_MLFLOW_SETTINGS) as server:
        yield MlflowServer(server)


@contextmanager
def llm_server(*, log: Path) -> Iterator[LlmServer]:
    """Run `transformers serve` on a small model, which the first start downloads."""
    with server_process(
        "transformers.cli.transformers",
        # The weights are bfloat16, which most CPUs can only emulate, slowly.
        ["serve", SMALL_LLM, "--dtype=float32"],
        log=log,
        # Threads that spin while they wait make torch several times slower on shared cores.
        env={"HF_HUB_DISABLE_UPDATE_CHECK": "1", "OMP_WAIT_POLICY": "PASSIVE"},
        startup_s=3600,  # Time for the download on a slow line.
    ) as server:
        yield LlmServer(server, SMALL_LLM)


def scoring_server(
    model_uri: str, *, log: Path, registry: str | None = None
) -> AbstractContextManager[ServerProcess]:
    """Run `mlflow models serve` on an absolute path, or on a `models:/` URI of `registry`."""
    arguments = ["models", "serve", f"--model-uri={model_uri}", "--env-manager=local"]
    env = {"MLFLOW_TRACKING_URI": registry} if registry else {}
    return server_process("mlflow", arguments, log=log, env=env)
