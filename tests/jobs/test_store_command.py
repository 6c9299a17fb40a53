"""`rowcall store show | clear`."""

import io
import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from rowcall import Processor
from rowcall.store.answers import Answers
from rowcall.store.database import Database
from rowcall.store.location import named_store
from rowcall_jobs.cli import main
from tests.support.fake_llm import error
from tests.support.stores import PASSWORD

FRAME = pd.DataFrame({"text": ["a", "b", "bad"]})


@pytest.fixture
def rowcall(capsys, monkeypatch):
    def run(*arguments, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        status = main(list(map(str, arguments)))
        said = "".join(capsys.readouterr())
        assert PASSWORD not in said
        return status, said

    return run


@pytest.fixture(autouse=True)
def refuses_bad(llm):
    llm.reply = lambda call: error(400) if call.prompt == "bad" else "fine"


def test_show_counts_and_clear_asks_first(rowcall, llm, store):
    processor = Processor(endpoint=llm.endpoint, prompt="{text}", store=store)
    processor(FRAME)
    (shown,) = json.loads(rowcall("store", "show", store, "--json")[1])
    assert (shown["answers"], shown["failures"], shown["tasks_running"]) == (2, 1, 0)

    assert rowcall("store", "clear", store, typed="n\n")[0] == 1
    assert "answers: 2" in rowcall("store", "show", store)[1]
    assert "Deleted the 2 answers" in rowcall("store", "clear", store, typed="y\n")[1]
    assert "answers: none" in rowcall("store", "show", store)[1]
    processor(FRAME)
    assert len(llm.calls) == 6


def test_a_store_in_use_is_not_cleared(rowcall, store):
    with closing(Database(named_store(store))) as database:
        database.patiently(Answers(database, run=1).renew_claims)
    status, said = rowcall("store", "clear", store, "--yes")
    assert status == 1
    assert "A run is using" in said


def test_a_job_file_leads_to_its_own_store(rowcall, llm, tmp_path):
    FRAME.to_csv(tmp_path / "in.csv", index=False)
    processor = {"endpoint": llm.endpoint, "prompt": "{text}"}
    settings = {"source": {"path": "in.csv"}, "sink": {"path": "out.csv"}, "processor": processor}
    (job := tmp_path / "job.yaml").write_text(json.dumps(settings | {"engine": "local"}))
    assert "There is no store" in rowcall("store", "show", job)[1]
    rowcall("run", job)
    assert "Deleted the 2 answers" in rowcall("store", "clear", job, "--yes")[1]


def test_what_is_no_store_is_left_alone(rowcall, postgres, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (n)")
    (tmp_path / "text.db").write_text("some text " * 100)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    empty = postgres.new_database()
    for named in [*before, tmp_path / "absent.db", empty, empty.replace("://", ":/")]:
        assert rowcall("store", "clear", named, "--yes")[0] in (1, 2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
