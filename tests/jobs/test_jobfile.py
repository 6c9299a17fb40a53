import jsonschema
import pytest

from rowcall import ConfigError, Processor
from rowcall_jobs import load_job
from rowcall_jobs.job import job_schema

JOB = """\
source:
  path: data/in.csv
processor:
  endpoint:
    kind: openai
    url: http://127.0.0.1:9/v1
  prompt: Pay ${PRICE} for {text}?
  returns: [yes, no]
  params:
    temperature: 0
sink:
  path: ../out.parquet
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "job.yaml").write_text(text)
        return tmp_path / "job.yaml"

    return write


def test_paths_start_at_the_file_and_labels_stay_words(write, tmp_path):
    job = load_job(write(JOB.replace("  returns", "  store: answers.db\n  returns")))

    assert job.source.local_path == tmp_path / "data" / "in.csv"
    assert job.sink.local_path == tmp_path.parent / "out.parquet"
    assert job.processors[0].spec.store == str(tmp_path / "answers.db")
    assert job.processors[0].spec.returns == ["yes", "no"]


def test_variables_are_filled_in_except_in_prompts(write, monkeypatch):
    monkeypatch.setenv("DAY", "2026-01-31: ${PRICE}")
    monkeypatch.setenv("HEAT", "0.5")
    text = JOB.replace("in.csv", "${DAY}$${X}.csv").replace("ure: 0", "ure: ${HEAT}")

    job = load_job(write(text))

    assert job.source.local_path.name == "2026-01-31: ${PRICE}${X}.csv"
    assert job.processors[0].spec.params.temperature == 0.5
    assert job.processors[0].spec.prompt == "Pay ${PRICE} for {text}?"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("temperature", "temprature", "line 10: processor.params.temprature: .*'temperature'"),
        ("sink:", "snk:", "line 11: snk: .*'sink'"),
        ("kind: openai", "kind: opena", "line 4: processor.endpoint: .*'openai'"),
        ("    url", "    token: hush\n    url", "line 6: .*token_env"),
        ("in.csv", "${NOT_SET}", "line 2: source.path: .*NOT_SET is not set"),
        ("Pay ${PRICE} for {text}?", "Label: {text}", "line 7: .*quotes"),
        ("Pay ${PRICE} for {text}?", "{text}", "line 7: processor.prompt: .*quotes"),
        ("  returns", "\treturns", "line 8: .*Indent with spaces"),
        ("Pay $", '"Pay $', "line 7: "),
        ("  returns", "  prompt: hush\n  returns", "line 8: This key is given twice"),
        ("parquet\n", "parquet\n  mode: new\n", "line 13: sink.mode: .*`key`"),
        ("parquet\n", "parquet\n  mode: replace\n", "line 13: sink.mode: .*'overwrite'"),
        ("parquet\n", "parquet\n  table: t\n", "line 11: sink: Give only one"),
        ("[yes, no]", "!!python/name:os.system", "line 8: "),
        ("[yes, no]", "&me [*me]", "Holds itself"),
    ],
)
def test_a_mistake_gives_its_line_and_the_fix(write, old, new, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        load_job(write(JOB.replace(old, new)))

    assert "hush" not in str(refusal.value)


def test_mistakes_in_several_places_come_together(write):
    text = "source: {pth: a}\nprocessor:\n  - model: a\n  - model: b\n    promt: x\n"

    with pytest.raises(ConfigError, match=r"line 1: .*\n.*line 5: processor.1.promt"):
        load_job(write(text))


def test_aliases_cannot_blow_up(write):
    levels = "".join(f"  - &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))

    with pytest.raises(ConfigError, match="over 100,000 values"):
        load_job(write(f"{JOB}notes:\n  - &a0 x\n{levels}"))


def test_a_processor_comes_from_a_file_whatever_its_source_needs(write):
    processor = Processor.from_file(write(JOB.replace("in.csv", "${NOT_SET}")))

    assert processor == load_job(write(JOB)).processors[0]
    with pytest.raises(ConfigError, match=r"line 8: processor\.retrns"):
        Processor.from_file(write(JOB.replace("returns", "retrns")))


def test_the_schema_takes_short_forms_and_refuses_a_misspelt_key():
    job = {"source": "a.csv", "processor": [{"model": "m", "key": "id"}], "sink": {"path": "b"}}
    jsonschema.validate(job, job_schema())

    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job | {"sink": {"pth": "b"}}, job_schema())
