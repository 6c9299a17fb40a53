"""The demo's second model: a scikit-learn classifier behind `mlflow models serve`."""

import logging
import warnings
from contextlib import ExitStack
from pathlib import Path

import mlflow
from rich.console import Console
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rowcall
from rowcall_jobs.demo.servers import scoring_server

MODEL = "wine-classifier"


def score_wines(registry: str, logs: Path, console: Console, servers: ExitStack) -> None:
    """Train, register, serve and link a model, and score the wines that it has not seen."""
    console.print(f"\n6. Registering and serving {MODEL}, a scikit-learn model", style="bold")
    wines, cultivars = load_wine(return_X_y=True, as_frame=True)
    seen, unseen, labels, expected = train_test_split(wines, cultivars, random_state=0)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(seen, labels)
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logged = mlflow.sklearn.log_model(
            model, name="wines", input_example=seen[:10], pip_requirements=["scikit-learn"]
        )
    client = mlflow.MlflowClient(registry, registry)
    client.create_registered_model(MODEL)
    client.create_model_version(MODEL, logged.model_uri, model_id=logged.model_id)

    serving = scoring_server(f"models:/{MODEL}/1", log=logs / "wines.log", registry=registry)
    url = servers.enter_context(serving).url
    rowcall.link(MODEL, registry=registry, endpoint={"kind": "serving", "url": url})

    console.print(f'\n7. Processor(model="{MODEL}", output="cultivar")(wines)', style="bold")
    scored = rowcall.Processor(model=MODEL, registry=registry, output="cultivar")(unseen)
    console.print(scored[["alcohol", "hue", "proline", "cultivar"]].head(3).to_string(index=False))
    same, right = ((scored["cultivar"] == each).sum() for each in (model.predict(unseen), expected))
    console.print(
        f"\n{same} of {len(scored)} predictions equal the model's own, and {right} name the "
        "right cultivar."
    )
