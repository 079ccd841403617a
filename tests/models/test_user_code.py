"""Loading, checking and trusting the code of a user's model, without Ray."""

import json
import os

import pytest

import raykt
from raykt.models import registry
from tests.logs import make_log, run_python
from tests.search.sweeps import EXAMPLE_MODEL_SOURCE, create_run, run_in_process, use_in_process_executor

STATE_LINE = "state = at_visible(states, batch)"


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "my_model.py").write_text(EXAMPLE_MODEL_SOURCE)
    return tmp_path / "my_model.py"


def unregister_model():
    del registry._MODELS["my_gru"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "shifted(self.answer(batch))",
            "self.answer(batch)",
            "the answer at step 1 moved the prediction for step 1 by",
        ),
        (STATE_LINE, "state = states", "the answer at step 1 moved the prediction for step 2, in the same bundle,"),
        (STATE_LINE, f"{STATE_LINE} + batch.elapsed[..., None] / 50", "the elapsed time at step 1"),
        (
            STATE_LINE,
            f"{STATE_LINE} + self.question(batch).roll(-1, 1) * (batch.visible < 5)[..., None]",
            "the skill at step 2",
        ),
        (STATE_LINE, f"{STATE_LINE} - states.mean(1, keepdim=True)", "leaks"),
        (STATE_LINE, f"{STATE_LINE} + batch.correct[..., None] * (self.settings.layers == 2)", "leaks"),
        (STATE_LINE, f"{STATE_LINE} + missing", r"NameError.*line \d+ of .*my_model.py"),
        ('"my_gru"', '"dkt"', "built-in model"),
        ("import torch", "import (", "cannot be loaded"),
    ],
    ids=range(9),
)
def test_sweep_rejects_faulty_model(model_file, tmp_path, old, new, message):
    assert old in EXAMPLE_MODEL_SOURCE
    model_file.write_text(EXAMPLE_MODEL_SOURCE.replace(old, new))
    with pytest.raises(raykt.UserError, match=message):
        raykt.sweep(make_log(), tmp_path / "run", model_files=model_file)
    assert not (tmp_path / "run").exists()


def test_resume_detects_edit_and_accepts_copy(model_file, tmp_path):
    registry.load_files(model_file)
    run = create_run(tmp_path / "run", {"models": {"my_gru": {"epochs": 1}}}, trials=1)
    run_in_process(run)
    unregister_model()
    model_file.write_text(EXAMPLE_MODEL_SOURCE + "raise SystemExit")
    with pytest.raises(raykt.UserError, match="source of my_gru has changed"):
        raykt.resume(run)
    assert raykt.resume(run, model_files=run / "code" / "my_gru.py")["best"]["family"] == "my_gru"
    unregister_model()
    model_file.unlink()
    assert raykt.export(run).config["model"] == "my_gru"


def test_load_runs_only_named_code(model_file, tmp_path):
    model_file.write_text(f"{EXAMPLE_MODEL_SOURCE}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    trained = raykt.train(make_log(), tmp_path / "out", model_files=model_file, settings={"epochs": 1})
    unregister_model()
    (tmp_path / "ran").unlink()
    with pytest.raises(raykt.UserError, match="model_files"):
        raykt.load(tmp_path / "out")
    assert not (tmp_path / "ran").exists()
    assert raykt.load(tmp_path / "out", model_files=model_file).predict(make_log()).equals(trained.predict(make_log()))


@pytest.mark.slow
def test_entry_point_registers_model(model_file, tmp_path, answers):
    dist_info = tmp_path / "mine-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[raykt.models]\nmy_gru = my_model\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    export = tmp_path / "out"
    run_python("import raykt, sys; raykt.train(*sys.argv[1:], model='my_gru')", answers, export, env=environment)
    assert "my_gru" in run_python("import raykt, sys; print(raykt.load(sys.argv[1]))", export, env=environment)


@pytest.fixture
def marker(model_file, tmp_path):
    """A file that the model's code creates whenever it runs."""
    model_file.write_text(f"{EXAMPLE_MODEL_SOURCE}\nopen({str(tmp_path / 'ran')!r}, 'w').write(__file__)\n")
    return tmp_path / "ran"


@pytest.fixture
def trusted_run(model_file, marker, tmp_path, monkeypatch):
    use_in_process_executor(monkeypatch)
    monkeypatch.setattr("raykt.search.sweep.check_causality_on_log", lambda *_, **__: None)
    raykt.sweep(make_log(), tmp_path / "run", space="my_gru", trials=1, settings={"epochs": 1}, model_files=model_file)
    unregister_model()
    marker.unlink()
    return tmp_path / "run"


def edit_manifest(run, edit):
    manifest = json.loads((run / "manifest.json").read_text())
    edit(manifest)
    (run / "manifest.json").write_text(json.dumps(manifest))


def assert_commands_reject_code(run, marker):
    for command in (
        lambda: raykt.report(run, run.parent / "report.html"),
        lambda: raykt.confirm(run),
        lambda: raykt.resume(run),
        lambda: raykt.export(run),
        lambda: raykt.export(run, ensemble=True),
    ):
        with pytest.raises(raykt.UserError, match=r"my_gru\.py and, if you trust it, pass it with model_files"):
            command()
    assert not marker.exists()


def test_other_account_must_always_name_code(trusted_run, marker, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-account"))
    assert_commands_reject_code(trusted_run, marker)
    assert raykt.resume(trusted_run, model_files=trusted_run / "code" / "my_gru.py")["best"]["family"] == "my_gru"
    unregister_model()
    marker.unlink()
    assert_commands_reject_code(trusted_run, marker)


def test_replaced_code_is_rejected(trusted_run, marker):
    copy_path = trusted_run / "code" / "my_gru.py"
    copy_path.write_text(copy_path.read_text() + "# edited\n")
    source = {"sha256": registry.ModelSource(copy_path.read_bytes()).sha256, "file": str(copy_path)}
    edit_manifest(trusted_run, lambda manifest: manifest["code"].update(my_gru=source))
    assert_commands_reject_code(trusted_run, marker)


def test_trust_does_not_extend_to_another_sweep(trusted_run, marker):
    edit_manifest(trusted_run, lambda manifest: manifest.update(id="another"))
    assert_commands_reject_code(trusted_run, marker)


def test_moved_run_uses_trusted_module_path(trusted_run, model_file, marker, tmp_path):
    run = trusted_run.rename(tmp_path / "moved")
    model_file.unlink()
    edit_manifest(run, lambda manifest: manifest["code"]["my_gru"].update(file=str(run / "code" / "my_gru.py")))
    assert raykt.export(run).config["model"] == "my_gru"
    assert marker.read_text() == str(model_file)


def test_resume_if_exists_rejects_edited_file(trusted_run, model_file):
    model_file.write_text(EXAMPLE_MODEL_SOURCE)
    options = {"space": "my_gru", "trials": 2, "settings": {"epochs": 1}, "model_files": model_file}
    with pytest.raises(raykt.UserError, match="source of my_gru has changed"):
        raykt.sweep(make_log(), trusted_run, resume_if_exists=True, **options)


def test_retry_failed_reloads_only_for_owner(model_file, marker, tmp_path, monkeypatch):
    monkeypatch.setattr("raykt.search.sweep.check_causality_on_log", lambda *_, **__: None)
    use_in_process_executor(monkeypatch)
    working_code = model_file.read_text()
    model_file.write_text(working_code.replace(STATE_LINE, "state = missing"))
    run = tmp_path / "run"
    with pytest.raises(raykt.TrainingFailed):
        raykt.sweep(make_log(), run, space="my_gru", trials=1, settings={"epochs": 1}, model_files=model_file)
    model_file.write_text(working_code)
    unregister_model()
    marker.unlink()
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "other-account"))
        with pytest.raises(raykt.UserError, match="if you trust it"):
            raykt.resume(run, retry_failed=True)
    assert not marker.exists()
    assert raykt.resume(run, retry_failed=True)["counts"]["complete"] == 1
    unregister_model()
    assert raykt.export(run).config["model"] == "my_gru"


def test_sweep_tolerates_unwritable_state_directory(model_file, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(model_file))
    registry.load_files(model_file)
    run = create_run(tmp_path / "run", {"models": {"my_gru": {"epochs": 1}}}, trials=1)
    run_in_process(run)
    unregister_model()
    assert raykt.export(run).config["model"] == "my_gru"
