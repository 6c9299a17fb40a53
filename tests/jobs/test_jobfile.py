import json
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


def test_a_group_with_nothing_below_it_is_left_out(write):
    job = load_job(
        write(
            "source:\n  path: in.csv\n  options:\n"
            "processor:\n  model: m\n  inputs:\n  limits:\n  params:\n    # temperature: 0\n"
        )
    )
    assert job.source.options == {}
    assert job.processors == [Processor(model="m")]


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
        ("[yes, no]", "&me [*me]", "line 8: This alias is inside"),
        ("[yes, no]", "!!bool hush", "line 8: .*no !tag"),
        ("[yes, no]", "*hush", "line 8: .*no earlier anchor"),
        ("for {text}?", "for {text}, #1 or #2?", "line 7: YAML ends the prompt at this #"),
        ("Pay ${PRICE} for {text}?", "{{text}}", "line 7: .*quotes"),
        ("  returns", "  <<: {key: id}\n  prompt: hush\n  returns", "line 9: .* given twice"),
        ("data/in.csv", '"C:\\users\\in.csv"', "line 2: .*single quotes"),
        ("sink:", "---\nsink:", "line 11: .*one job"),
        ("source:", "%YAML 1.3\n---\nsource:", "%YAML"),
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


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("[no, on, true]", ["no", "on", "true"]),
        ("[012, 013]", ["012", "013"]),
        ("[1e3, 1_000, 0x1F, +1]", ["1e3", "1_000", "0x1F", "+1"]),
        ("[1.10, 1.1]", ["1.10", "1.1"]),
        ("[1, 2, 3+]", ["1", "2", "3+"]),
        ("[2026-01-31, =, <<]", ["2026-01-31", "=", "<<"]),
        (json.dumps(["🙂", "🙁"]), ["🙂", "🙁"]),
        ("[-1, 0, 1]", [-1, 0, 1]),
    ],
)
def test_labels_are_as_they_are_written(write, written, labels):
    assert load_job(write(JOB.replace("[yes, no]", written))).processors[0].spec.returns == labels


def test_options_are_as_they_are_written_and_extra_parameters_are_numbers(write):
    text = JOB.replace("in.csv", "in.csv\n  options: {sheet: 2026.10, pin: 0123, header: true}")

    job = load_job(write(text.replace("temperature: 0", "extra: {options: {min_p: 0.10}}")))

    assert job.source.options == {"sheet": "2026.10", "pin": "0123", "header": True}
    assert job.processors[0].spec.params.extra == {"options": {"min_p": 0.1}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same_job(write, encoding):
    text = JOB.replace("Pay ${PRICE} for", "|\n    Café\n   ")
    job = load_job(path := write(text))

    path.write_text(text, encoding, newline="\r\n")
    assert load_job(path) == job
    path.write_text(text, "windows-1252")
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        load_job(path)


def multiplied(first, repeat):
    return f"\n  - &a0 {first}" + "".join(
        f"\n  - &a{n + 1} " + repeat.replace("X", f"*a{n}") for n in range(200)
    )


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        (multiplied("x", "[X, X, X]"), "50,000 values"),
        (multiplied("{x: 1}", "{<<: [X, X, X]}"), "50,000 values"),
        (multiplied("x" * 10_000, "[X, X]"), "4 MB of text"),
        (multiplied("x", "[X]"), "100 levels"),
        ("[" * 110, "100 levels"),
        ("x" * 2**20, "over 1 MB"),
    ],
    ids=["aliases", "merges", "text", "deep aliases", "deep", "long"],
)
def test_what_would_blow_up_is_refused(write, notes, message):
    with pytest.raises(ConfigError, match=message):
        load_job(write(f"{JOB}notes: {notes}"))


PIECES = [
    *"\n\t\r :-?,[]{}#&*!|>'\"%@`~=\\\0\ufeff\x85é",
    *("\n  ", ": ", "- ", "? ", "&a ", "*a", "<<: ", "---\n", "!!int ", "!!str ", "${X}", "1e999"),
    *("012", "0x_", "._", ".nan", "null", "2026-13-45", '"\\0"', '"\\ud800"', '"\\UFFFFFFFF"'),
    *(f"\n{name}: " for name in ("source", "processor", "sink", "engine", "tracking")),
    *(f"\n  {name}: " for name in ("path", "options", "model", "inputs", "store", "limits")),
]
edits = st.tuples(
    st.integers(0, len(JOB)), st.integers(0, 20), st.lists(st.sampled_from(PIECES), max_size=4)
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(edits, min_size=1, max_size=3))
def test_any_edit_gives_a_job_or_a_plain_refusal(tmp_path_factory, changes):
    text, path = JOB, tmp_path_factory.getbasetemp() / "edited.yaml"
    for start, length, pieces in changes:
        text = text[:start] + "".join(pieces) + text[start + length :]
    path.write_bytes(text.encode())

    with suppress(ConfigError):
        assert load_job(path).processors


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
