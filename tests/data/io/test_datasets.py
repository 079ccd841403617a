"""The download of a benchmark data set, from a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import raykt
from raykt.data.io import datasets
from tests.logs import get_public_path


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    directory = tmp_path / "site" / "tiny"
    digests = []
    directory.mkdir(parents=True)
    for fold in range(1, 6):
        content = f"3\n1,2,{fold}\n0,1,0\n".encode()
        (directory / f"tiny_test{fold}.csv").write_bytes(content)
        digests.append(hashlib.sha256(content).hexdigest())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setattr(datasets, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setitem(datasets.DATASETS, "tiny", ("tiny", digests))
        monkeypatch.setenv("RAYKT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("RAYKT_DATA", raising=False)
        yield directory
        server.shutdown()


def test_dataset_is_downloaded_once_with_progress(served_directory, capfd):
    assert raykt.inspect("tiny")["interactions"] == 15
    assert "100%" in capfd.readouterr().err
    for file in served_directory.iterdir():
        file.unlink()
    assert raykt.inspect("tiny")["interactions"] == 15
    assert capfd.readouterr().err == ""


def test_checksum_mismatch_is_rejected_and_not_cached(served_directory, tmp_path):
    (served_directory / "tiny_test1.csv").write_text("1\n1\n1\n")
    with pytest.raises(raykt.UserError, match="checksum"):
        raykt.inspect("tiny")
    assert not list((tmp_path / "cache" / "tiny").iterdir())


def test_failed_download_suggests_raykt_data(served_directory):
    (served_directory / "tiny_test3.csv").unlink()
    with pytest.raises(raykt.UserError, match=r"(?s)HTTPError.*RAYKT_DATA"):
        raykt.inspect("tiny")


def test_raykt_data_takes_precedence(served_directory, monkeypatch, tmp_path):
    monkeypatch.setenv("RAYKT_DATA", str(served_directory.parent))
    assert raykt.inspect("tiny")["students"] == 5
    assert not (tmp_path / "cache").exists()


def test_pinned_checksums_match_public_files():
    for name, (directory, digests) in datasets.DATASETS.items():
        files = [get_public_path(f"{name}/{directory}_test{fold}.csv") for fold in range(1, 6)]
        assert [hashlib.sha256(file.read_bytes()).hexdigest() for file in files] == digests
