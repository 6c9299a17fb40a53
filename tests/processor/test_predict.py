"""`predict` as the predict_fn of a real MLflow evaluation, in a process of its own."""

import json
import subprocess
import sys

EVALUATE = """
import json, sys
import mlflow
from mlflow.genai import scorer
from rowcall import Processor

mlflow.set_tracking_uri("sqlite:///evaluation.db")
questions = [f"q{n}" for n in range(12)]

@scorer
def right(outputs, expectations):
    return outputs == expectations["answer"]

@mlflow.trace
def traced(question):
    return f"re: {question}"

found = []
for settings in (
    {"endpoint": json.loads(sys.argv[1]), "prompt": "{question}"},
    {"endpoint": {"kind": "function", "function": traced}},
):
    data = [{"inputs": {"question": q}, "expectations": {"answer": f"re: {q}"}} for q in questions]
    experiment = mlflow.set_experiment(settings["endpoint"]["kind"])
    result = mlflow.genai.evaluate(data, predict_fn=Processor(**settings).predict, scorers=[right])
    traces = mlflow.search_traces(locations=[experiment.experiment_id], return_type="list")
    answers = sorted(trace.data.spans[0].outputs for trace in traces)
    found.append({"score": result.metrics["right/mean"], "traced": answers})
print(json.dumps(found))
"""


def test_an_evaluation_gets_one_trace_for_each_call_and_pays_once(llm, tmp_path):
    command = [sys.executable, "-c", EVALUATE, json.dumps(llm.endpoint)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = {"score": 1.0, "traced": sorted(f"re: q{n}" for n in range(12))}
    assert json.loads(done.stdout.splitlines()[-1]) == [expected, expected]
    assert list(llm.paid.values()) == [1] * 12
