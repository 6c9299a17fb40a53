import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall import ConfigError
from rowcall_jobs.studio.fields import set_at
from rowcall_jobs.studio.yaml_patch import patched, stated_in

JOB = """\
# top
source: in.csv  # beside

processor:
    # about the model
    model: 'a@b'   # pinned
    system: |- # header
        One
        # text, not a comment
    # about the prompt
    prompt: Say {text} # short
        # indented
    returns:
    - good  # first
    # between
    - bad
    params:
        # cold
        temperature: 0
    # about the price
    price: {input: 1, output: 2}
    output:
# the end
"""
COMMENTS = set(re.findall(r"#.*", JOB)) - {"# text, not a comment"}
NAMES = ["notes", "sink.path", "processor.params.temperature", "processor.price.input"] + [
    f"processor.{name}"
    for name in ("model", "system", "prompt", "returns", "output", "endpoint.url", "price.output")
]
TEXTS = st.text(" \n\t\r#:-|>{}[]'\"\\&*!%a1é🙂\x85\u2028\x00") | st.sampled_from(
    ["yes", "null", "1e3", "2026-01-01", "~", "=", "<<", "0o7", "a\n\n  b\nc"]
)


def changed(text, changes):
    values = stated_in(text)
    for name, value in changes.items():
        set_at(values, name, value)
    return values


def test_only_the_changed_value_is_rewritten():
    wanted = changed(JOB, {"processor.model": "c/2", "processor.price.input": 0.5})
    assert patched(JOB, wanted) == JOB.replace("'a@b'", "c/2").replace("input: 1", "input: 0.5")


def test_lines_of_text_are_written_as_a_block():
    text = patched(JOB, changed(JOB, {"notes": "First\n\nSecond"}))
    assert "\nnotes: |-\n  First\n\n  Second\n" in text


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.dictionaries(st.sampled_from(NAMES), st.none() | TEXTS | st.lists(TEXTS), max_size=3))
def test_any_change_reads_back_and_keeps_every_comment(changes):
    for text in (JOB, json.dumps(stated_in(JOB))):
        assert stated_in(patched(text, changed(text, changes))) == changed(text, changes)
    text = patched(JOB, changed(JOB, changes))
    assert [comment for comment in COMMENTS if f"{comment}\n" not in text] == []


SHARED = """\
processor:
  - &first
    model: a
    params: &cold {temperature: 0}
  - <<: *first
    output: two
  - model: c
    params: *cold
"""


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("name", ["model", "params.temperature"])
def test_a_change_never_reaches_another_processor_through_an_anchor(index, name):
    wanted = stated_in(SHARED)
    set_at(wanted["processor"][index], name, 1)
    try:
        assert stated_in(patched(SHARED, wanted)) == wanted
    except ConfigError as refusal:
        assert (index, name) == (0, "params.temperature") and "anchor" in str(refusal)


def test_the_first_setting_of_a_listed_processor_can_be_removed():
    text = "processor:\n  - model: a\n    output: b\n"
    assert patched(text, {"processor": [{"output": "b"}]}) == "processor:\n  - output: b\n"
