"""What earlier releases stored still opens. Each file in formats/ is the `demo` lab's store, as SQL."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from netlab.apiserver.database import FORMAT


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_lab_opens_whole(fresh, tmp_path, number):
    with closing(sqlite3.connect(tmp_path / "snapshot")) as stored:
        stored.executescript((Path(__file__).with_name("formats") / f"{number}.sql").read_text())
        pods = [json.loads(body) for (body,) in stored.execute("SELECT body FROM objects WHERE kind = 'Pod'")]
    fresh.run("snapshot", "restore", tmp_path / "snapshot")
    names = ["{namespace}/{name}".format(**pod["metadata"]) for pod in pods]
    assert list(map(fresh.address, names)) == [pod["status"]["podIP"] for pod in pods]
    assert "4 passed" in fresh.run("test").stdout
    assert fresh.json("mtu", "web", "cache")["path_mtu"] == 1350
