"""Runs one test over each database that can hold the store."""

import pytest


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "answers.db")
