import re
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

import rowcall_jobs
from rowcall_jobs.job import job_schema

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "jobs" / "examples"


@pytest.fixture
def examples(tmp_path, monkeypatch, llm):
    for name in ("MLFLOW_TRACKING_URI", "SCORING_URL", "LLM_URL"):
        monkeypatch.setenv(name, llm.url)
    monkeypatch.setenv("LLM_NAME", "sim")
    monkeypatch.setenv("LLM_TOKEN", "a-token")
    monkeypatch.setattr(sys, "path", [*sys.path])
    return Path(shutil.copytree(EXAMPLES, tmp_path / "all", ignore=shutil.ignore_patterns("out")))


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.yaml")))
def test_each_example_loads_fits_the_schema_and_has_its_columns(examples, name):
    job = rowcall_jobs.load_job(examples / name)

    jsonschema.validate(YAML(typ="safe").load(examples / name), job_schema())
    assert set(job.wanted) <= set(rowcall_jobs.open_source(job.source).schema.names)


def test_the_function_example_runs(examples):
    rowcall_jobs.run(examples / "function.yaml")

    words = rowcall_jobs.open_source(examples / "out" / "words.csv").page(0, 9)["words"]
    assert words.to_pylist() == ["7", "7", "9"]


def test_the_nightly_example_asks_its_second_question_only_where_needed(examples, llm):
    llm.reply = lambda call: str("cracked" in call.prompt).lower()

    first, second = (rowcall_jobs.run(examples / "openai.yaml") for _ in range(2))

    assert [run.calls for run in first.processors] == [3, 1]
    assert (second.already_in_sink, second.calls) == (3, 0)


def test_the_job_files_in_the_manual_load(examples):
    blocks = re.findall(r"```yaml\n(source:.*?)```", (ROOT / "docs" / "jobs.md").read_text(), re.S)
    assert blocks
    for block in blocks:
        (examples / "job.yaml").write_text(block)
        assert rowcall_jobs.load_job(examples / "job.yaml").sink is not None
