"""The commands, as a user runs them."""

import shlex
import socket

import pytest
import typer.main

from raykt.cli.app import app
from tests.logs import make_log, run_python
from tests.search.sweeps import create_run, run_in_process


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect missing.csv", "There is no file missing.csv"),
        ("sweep empty.csv --out new", "is empty"),
        ("sweep unlabeled.csv --out new", "--column correct="),
        ("sweep all_correct.csv --out new", "one class only"),
        ("sweep answers.csv --out new --space eakkt", 'Did you mean "eakt"'),
        ("sweep answers.csv --out new --space missing.yaml", "There is no file missing.yaml"),
        ("sweep answers.csv --out new --set epoch=1", 'Did you mean "epochs"'),
        ("sweep answers.csv --out new --set lr=-1", "greater than 0"),
        ("sweep answers.csv --out new --set width=33", "multiple of heads"),
        ("sweep answers.csv --out new --set lr", "NAME=VALUE"),
        ("sweep answers.csv --out new --trials 0", "--trials must be"),
        ("sweep answers.csv --out new --trials 2 --trials-per-model 2", "not both"),
        ("sweep answers.csv --out new --time 30", "such as 90s"),
        ("sweep answers.csv --out new --seed -1", "--seed must be"),
        ("sweep answers.csv --out new --workers-per-trial 9999", "--workers-per-trial is 9999"),
        ("sweep answers.csv --out new --gpus-per-trial 7", "--gpus-per-trial"),
        ("sweep answers.csv --out new --split items --after 2024-01-01", "not both"),
        ("sweep answers.csv --out run", "raykt resume run"),
        ("sweep answers.csv --out answers.csv/new", "cannot be created"),
        ("resume missing", "There is no directory missing"),
        ("status .", "is not a raykt run"),
        ("export run --out new", "no complete trial"),
        ("export run --out new --trial 5", "no trial 5"),
        ("export run --out run", "never overwrites"),
        ("train answers.csv --out new --model dtk", 'Did you mean "dkt"'),
        ("train answers.csv --out new --set lr=nan", "finite"),
        ("train answers.csv --out new --config answers.csv", "key: value"),
        ("train answers.csv --out new --model dkt --config c.yaml", "not both"),
        ("train answers.csv --out new --column corect=x", 'Did you mean "correct"'),
        ("predict run answers.csv --out new", "is not a raykt export"),
        ("simulate --out new --students 0", "--students must be"),
        ("models dtk", 'Did you mean "dkt"'),
    ],
)
def test_invalid_input_exits_2_without_writing(cli, answers, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", None)
    (tmp_path / "empty.csv").touch()
    make_log().drop(columns="correct").to_csv("unlabeled.csv")
    make_log().assign(correct=1).to_csv("all_correct.csv")
    create_run("run", trials=1)
    existing_paths = set(tmp_path.rglob("*"))
    process = cli(*shlex.split(line))
    assert (process.code, process.out) == (2, "")
    assert message in process.err
    assert len(process.err.splitlines()) <= 2
    assert set(tmp_path.rglob("*")) == existing_paths


def test_inspect_prints_counts(cli, answers):
    summary = cli("inspect", answers, "--json").json()
    assert summary.items() >= {"students": 60, "items": 12, "skills": 5, "merged": 0, "dropped": {}}.items()
    assert f"{summary['interactions']:,}, of which {summary['correct']:,} correct" in cli("inspect", answers).out


def test_train_exports_model_for_predict(cli, answers, tmp_path):
    metrics = cli("train", answers, "--out", tmp_path / "model", "--set", "epochs=2", "--json").json()
    assert (metrics["model"], metrics["epochs"]) == ("tally", 2)
    assert min(metrics["valid"]["auc"], metrics["test"]["auc"]) > 0.6
    assert metrics["seconds_per_epoch"] > 0
    assert cli("predict", tmp_path / "model", answers, "--out", answers).code == 2
    assert cli("predict", tmp_path / "model", answers, "--out", tmp_path / "p.csv").code == 0
    assert (tmp_path / "p.csv").read_text().startswith("student,item,correct,p_correct\n")


def test_every_command_accepts_verbose():
    commands = dict(typer.main.get_command(app).commands)
    commands |= commands.pop("job").commands
    assert [name for name in commands if not any("--verbose" in option.opts for option in commands[name].params)] == []
    assert {"sweep", "predict", "follow"} <= commands.keys()


def test_verbose_adds_debug_lines_on_stderr(cli, answers, tmp_path):
    arguments = ["train", answers, "--model", "best_lr", "--set", "epochs=1", "--json", "--out"]
    verbose = cli(*arguments, tmp_path / "verbose", "--verbose")
    assert "Training best_lr with seed 0" in verbose.err
    assert verbose.json()["model"] == "best_lr"
    assert "Training best_lr" not in cli(*arguments, tmp_path / "default").err


def test_verbose_prints_traceback_and_keeps_exit_code(cli, tmp_path):
    process = cli("inspect", tmp_path / "missing.csv", "--verbose")
    assert process.code == 2
    assert "Traceback" in process.err


def test_models_lists_settings(cli):
    assert "kc_count=64" in cli("models").out
    assert "(sum, product, projection)" in cli("models", "eakt").out
    assert cli("models", "--json").json()["eakt"]["settings"]["m"]["default"] == 1


@pytest.mark.slow
def test_status_loads_neither_ray_nor_torch(tmp_path):
    run_in_process(create_run(tmp_path, trials=2))
    output = run_python(
        "import sys; sys.modules.update(ray=None, torch=None); import raykt.cli; raykt.cli.main()", "status", tmp_path
    )
    assert output.startswith("2 of 2 trials ended (2 complete)")
    assert "raykt export" in output


def test_sweep_rejects_address_without_ray(cli, answers, tmp_path):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        process = cli(
            "sweep", answers, "--out", tmp_path / "run", "--address", f"127.0.0.1:{unused_socket.getsockname()[1]}"
        )
    assert process.code == 2
    assert "no Ray to join" in process.err
    assert not (tmp_path / "run").exists()
