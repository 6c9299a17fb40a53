import csv
import gzip
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall import ConfigError
from rowcall_jobs import open_source
from rowcall_jobs.job import Source

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def read(path, wanted=(), **source):
    return open_source(Source(path=path, **source), wanted).page(0, 10**6).to_pylist()


@seeded
@given(
    cells=st.lists(st.tuples(*[st.text(',;|\t"\\\r\n aé0', min_size=1)] * 2), max_size=6),
    delimiter=st.sampled_from(",;|\t"),
)
def test_any_cells_come_back_from_csv(tmp_path_factory, cells, delimiter):
    rows = [(str(index), *pair) for index, pair in enumerate(cells)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("id", "a", "b"), *rows])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.getvalue().encode())

    assert [tuple(row.values()) for row in read(path, ["a"])] == rows


_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("aé", max_size=2) | st.just(0.5),
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"k": inner}),
    max_leaves=4,
)


@seeded
@given(st.lists(_values, min_size=1, max_size=4))
def test_any_json_value_comes_back_as_itself_or_as_its_text(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text("".join(json.dumps({"v": value}) + "\n" for value in values))

    for value, row in zip(values, read(path), strict=True):
        assert row["v"] == value or json.loads(row["v"]) == value


@pytest.mark.parametrize(
    ("text", "wanted", "rows"),
    [
        ("Text\n\nid,text\n1,a\n", ["text"], [{"id": "1", "text": "a"}]),
        ("Made:,today\nid,text\n1,a\n", ["text"], [{"id": "1", "text": "a"}]),
        ("Title,,\nid,text,\n1,a,\n", [], [{"id": "1", "text": "a"}]),
        ("sep=;\nid;text\n1;a,b\n", [], [{"id": "1", "text": "a,b"}]),
        ('id, text\n1, "a, b"\n', ["text"], [{"id": "1", "text": "a, b"}]),
        (",text\n0,a\n", ["text"], [{"_c0": "0", "text": "a"}]),
        ('text\na; b\n""\n\nc', ["text"], [{"text": "a; b"}, {"text": None}, {"text": "c"}]),
        (
            "a,b\n1,x\n2,y\n3,text\n",
            ["text"],
            [{"a": str(n), "b": b} for n, b in enumerate(["x", "y", "text"], 1)],
        ),
    ],
)
def test_the_header_is_found_and_no_row_is_taken_for_a_title(tmp_path, text, wanted, rows):
    (tmp_path / "in.csv").write_text(text)

    assert read(tmp_path / "in.csv", wanted) == rows


def test_json_as_python_writes_it_is_read(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"x": -Infinity, "y": "NaN"}')

    assert read(tmp_path / "in.jsonl") == [{"x": float("-inf"), "y": "NaN"}]


def test_a_delta_table_is_not_taken_for_its_parquet_files(tmp_path):
    (tmp_path / "_delta_log").mkdir()

    assert Source(path=tmp_path).kind == "delta"


def test_a_pattern_of_compressed_files_is_one_table_with_pages(tmp_path):
    for name, text in {"a": "id,x\n1,a\n2,b\n", "b": "y,id\nc,3\n"}.items():
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))

    assert open_source(tmp_path / "*.csv.gz").page(1, 2).to_pylist() == [
        {"id": "2", "x": "b", "y": None},
        {"id": "3", "x": None, "y": "c"},
    ]


def test_a_sheet_shows_padded_numbers_and_mixed_columns_as_text(tmp_path):
    book = openpyxl.Workbook()
    for row in (["zip", "mixed"], [123, 7], [None, None], [45678, "n/a"]):
        book.active.append(row)
    for cell in ("A2", "A4"):
        book.active[cell].number_format = "00000"
    book.save(tmp_path / "in.xlsx")

    assert read(tmp_path / "in.xlsx") == [
        {"zip": "00123", "mixed": "7"},
        {"zip": "45678", "mixed": "n/a"},
    ]


@pytest.mark.parametrize(
    ("name", "content", "source", "message"),
    [
        ("in.csv", "", {}, "is empty"),
        ("in.csv", "a,a\n1,2\n", {}, "two columns are named 'a'"),
        ("in.csv", "a\n1\n", {"options": {"delimeter": ";"}}, "'delimiter'"),
        ("in.csv", "a\n1\n", {"options": {"encoding": "ansii"}}, "there is no 'ansii'"),
        ("in.csv", "a\n1\n", {"where": "b = 1"}, "source.where: .*b"),
        ("in.csv", "a\n1\n", {"where": "a < 3"}, "cast"),
        ("in.xlsx", "a\n1\n", {}, "not an xlsx workbook"),
        ("in.txt", "a\n1\n", {}, "name its `format`"),
        ("in.json", '[{"a": 1}]', {}, "line 1: .*one whole JSON object"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, name, content, source, message):
    (tmp_path / name).write_text(content)

    with pytest.raises(ConfigError, match=message):
        read(tmp_path / name, **source)
