import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """`check` writes to the working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
