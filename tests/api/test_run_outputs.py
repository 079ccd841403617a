"""The report and the tables of a run: what they may replace, and which versions they name."""

import json
import shutil

import pytest

import raykt
from raykt.runs.directory import RunDirectory
from tests.logs import make_log
from tests.search.sweeps import QUICK_SPACE, use_in_process_executor

OLD_VERSION = "1.0.0"


@pytest.fixture(scope="module")
def confirmed_run(tmp_path_factory):
    """A run whose torch was upgraded between the sweep and `confirm`."""
    run = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        use_in_process_executor(patch)
        raykt.sweep(make_log(), run, space=QUICK_SPACE, trials=1, progress=False)
        manifest = json.loads((run / "manifest.json").read_text())
        manifest["versions"]["torch"] = OLD_VERSION
        (run / "manifest.json").write_text(json.dumps(manifest))
        raykt.confirm(run, progress=False)
    return run


@pytest.mark.parametrize("name", ["report.html", "table.csv", "table.md", "table.tex"])
def test_output_lists_versions_and_keeps_documents(confirmed_run, tmp_path, name):
    write = raykt.report if name == "report.html" else raykt.table
    path = tmp_path / name
    write(confirmed_run, path)
    write(confirmed_run, path)
    content = path.read_text("utf-8")
    assert f"torch {OLD_VERSION} then " in content
    documents = [f"My paper\n\n{content}", make_log().to_csv()]
    if path.suffix in (".md", ".tex"):
        documents.append(f"{content}\nMy conclusions\n")
    for document in documents:
        path.write_text(document, "utf-8")
        with pytest.raises(raykt.UserError, match="is not replaced"):
            write(confirmed_run, path)
        assert path.read_text("utf-8") == document


@pytest.mark.parametrize("suffix", [".csv", ".md", ".tex"])
def test_table_of_several_runs_is_replaced(confirmed_run, tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    raykt.table([confirmed_run, confirmed_run], path)
    raykt.table(confirmed_run, path)
    assert path.read_bytes() == (confirmed_run / "confirm" / path.name).read_bytes()


def test_resume_reports_each_version_change_once(confirmed_run, tmp_path, monkeypatch, capsys):
    use_in_process_executor(monkeypatch)
    run = shutil.copytree(confirmed_run, tmp_path / "run")
    monkeypatch.setattr("raykt.runs.directory.get_installed_versions", lambda: {"torch": "99.0"})
    for expected_count in (1, 0):
        raykt.resume(run)
        assert capsys.readouterr().err.count("torch 99.0 (was ") == expected_count
    assert RunDirectory(run).get_versions()["torch"].split(" then ")[::2] == [OLD_VERSION, "99.0"]
