"""What `--out` and `--plot` may replace, and what they write."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pytest

import raykt
from raykt.api.output_kinds import PREDICTIONS, STATES
from raykt.data.io.writers import TABLE_SUFFIXES
from raykt.inference.export_format import save_export
from raykt.system.output_file import OutputFile
from tests.logs import RAYKT_COMMAND, make_log

LOG = make_log()
NEW_ANSWERS = LOG[:30]
HEADER = b"student,item,correct,p_correct\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file types and modes")


@pytest.fixture(scope="module")
def model():
    return raykt.train(LOG, model="best_lr", settings={"epochs": 1}, progress=False)


def read_table(path):
    if path.suffix in (".parquet", ".pq"):
        return pd.read_parquet(path)
    with pa.input_stream(path) as stream:
        return pd.read_csv(stream, sep="\t" if ".tsv" in path.suffixes else ",")


@pytest.mark.parametrize("suffix", [*TABLE_SUFFIXES, "", ".CSV"])
def test_predict_writes_and_replaces_each_format(model, tmp_path, suffix):
    path = tmp_path / f"p{suffix}"
    raykt.predict(model, LOG, path)
    expected = raykt.predict(model, NEW_ANSWERS, path)
    pd.testing.assert_frame_equal(read_table(path), expected.reset_index(drop=True))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_output_rejects_other_table_kind(model, tmp_path, name):
    path = tmp_path / name
    for steps in (False, True, False):
        expected = raykt.mastery(model, NEW_ANSWERS, path, steps=steps)
        assert read_table(path).shape == expected.reset_index().shape
        with pytest.raises(raykt.UserError, match="not a raykt predictions file"):
            raykt.predict(model, NEW_ANSWERS, path)
    path.unlink()
    raykt.predict(model, NEW_ANSWERS, path)
    with pytest.raises(raykt.UserError, match="not a raykt mastery file"):
        raykt.mastery(model, NEW_ANSWERS, path)


@pytest.mark.parametrize("kind", [PREDICTIONS, STATES], ids=lambda kind: kind.name)
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet", ""])
@pytest.mark.parametrize(
    "content",
    [
        b"student,item,correct\n1,2,1\n",
        b'student,item,correct\n"a",2,1\n',
        b"student,item,correct,p_correct\na,q1,1,0.123456\n",  # saved by another program
        b'student,item,correct,p_correct,note\n"a","q1",1,0.123456,"check"\n',
        b'"student","theta"\n"a",0.1234567\n',
        b'"student","Quiz 1"\n"a",7.5\n',
        b'{"op_code": 0}\n',
        b"\xff\xfe\x00\x01",
        b"\n",
    ],
)
def test_output_rejects_foreign_content(tmp_path, kind, suffix, content):
    path = tmp_path / f"file{suffix}"
    path.write_bytes(content)
    with pytest.raises(raykt.UserError, match="is not replaced"):
        OutputFile(path, kind)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("p.xlsx", "must name a file that ends in .csv"),
        ("journal.log", "must name a file"),
        ("run/lock", "needs a suffix"),
        ("run", "names a directory"),
        ("new/", "names a directory"),
        ("run/lock/p.csv", "cannot be created"),
        ("s3://bucket/p.csv", "path on this machine"),
    ],
)
def test_output_rejects_invalid_destination_early(tmp_path, monkeypatch, out, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    for name in ("manifest.json", "lock"):
        (tmp_path / "run" / name).touch()
    for command in (raykt.predict, raykt.mastery):
        with pytest.raises(raykt.UserError, match=message):
            command("missing model", "missing data", out)


def test_output_rejects_hard_link_to_input(model, tmp_path):
    raykt.predict(model, LOG, tmp_path / "p.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "p.csv")
    for arguments in ({"data": tmp_path / "p.csv"}, {"data": LOG, "items": tmp_path / "p.csv"}):
        with pytest.raises(raykt.UserError, match="one of the inputs"):
            raykt.predict(model, out=tmp_path / "hard.csv", **arguments)


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_plot_replaces_only_a_plot(model, tmp_path, suffix):
    from matplotlib.figure import Figure

    path = tmp_path / f"plot{suffix}"
    raykt.mastery(model, LOG[:5], plot=path)
    first_plot = path.read_bytes()
    raykt.mastery(model, LOG[:3], plot=path)
    assert path.read_bytes() != first_plot
    Figure().savefig(path)
    with pytest.raises(raykt.UserError, match="not a raykt plot"):
        raykt.mastery(model, LOG[:3], plot=path)


def test_failed_write_keeps_earlier_output(model, tmp_path):
    path = tmp_path / "p.csv"
    raykt.predict(model, NEW_ANSWERS, path)
    expected = path.read_bytes()
    with pytest.raises(MemoryError), OutputFile(path, PREDICTIONS).open() as stream:
        stream.write(b"half")
        raise MemoryError
    assert path.read_bytes() == expected
    assert list(tmp_path.iterdir()) == [path]


def test_output_keeps_file_created_after_validation(tmp_path):
    output = OutputFile(tmp_path / "p.csv", PREDICTIONS)
    LOG.to_csv(tmp_path / "p.csv")
    with pytest.raises(raykt.UserError, match="is not replaced"):
        output.write_bytes(HEADER)


@posix_only
def test_output_preserves_symlink_and_mode(model, tmp_path):
    link = tmp_path / "link.csv"
    target = tmp_path / "private" / "target.csv"
    link.symlink_to(target)
    raykt.predict(model, LOG, link)
    target.chmod(0o640)
    raykt.predict(model, NEW_ANSWERS, link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert len(read_table(target)) == len(NEW_ANSWERS)
    target.chmod(0o440)
    with pytest.raises(raykt.UserError, match="read-only"):
        raykt.predict(model, LOG, link)


@posix_only
@pytest.mark.parametrize("name", ["pipe", "pipe.parquet", "pipe.csv.gz"])
def test_fifo_receives_the_content(model, tmp_path, name):
    fifo = tmp_path / name
    copy = tmp_path / f"copy-{name}"
    os.mkfifo(fifo)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(raykt.predict, model, NEW_ANSWERS, fifo)
        copy.write_bytes(fifo.read_bytes())
    assert len(read_table(copy)) == len(writer.result())
    assert fifo.is_fifo()


@posix_only
@pytest.mark.slow
def test_standard_output_gets_only_the_table(model, answers, tmp_path):
    (tmp_path / "model").mkdir()
    save_export(model, tmp_path / "model")
    path = tmp_path / "stdout.csv"
    with path.open("wb") as stdout:
        command = [*RAYKT_COMMAND, "predict", tmp_path / "model", answers, "--out", path]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, check=True)
    assert len(read_table(path)) == len(LOG)
    assert b"Wrote" in result.stderr
