"""A config on the log that it came from, and on a log of another size."""

import pytest
import yaml

import raykt
from raykt.models.data_defaults import AdaptiveSetting
from tests.logs import make_log
from tests.search.sweeps import use_in_process_executor

SMALL_LOG = make_log(students=30, steps=12)
LARGE_LOG = make_log(students=300, steps=20)
ONE_EPOCH = {"epochs": 1}


def train_quietly(log, out=None, **options):
    return raykt.train(log, out, progress=False, **options)


def edit_config(directory, edit):
    config = yaml.safe_load((directory / "config.yaml").read_text())
    edit(config)
    (directory / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.fixture(scope="module")
def large_defaults():
    return train_quietly(LARGE_LOG, settings=ONE_EPOCH).config


def test_train_adapts_defaults_across_two_exports(tmp_path, large_defaults):
    small_config = train_quietly(SMALL_LOG, tmp_path / "small", settings=ONE_EPOCH).config
    assert (small_config["batch_size"], small_config["item_width"]) == (64, 0)
    assert large_defaults["batch_size"] > 64
    assert large_defaults["item_width"] == 16
    assert train_quietly(LARGE_LOG, tmp_path / "large", config=tmp_path / "small").config == large_defaults
    assert train_quietly(SMALL_LOG, config=tmp_path / "large").config == small_config


def test_train_keeps_pinned_setting_equal_to_default(tmp_path):
    train_quietly(SMALL_LOG, tmp_path, settings=ONE_EPOCH | {"batch_size": 64})
    edit_config(tmp_path, lambda config: config.update(item_width=4))
    actual = train_quietly(LARGE_LOG, config=tmp_path).config
    assert (actual["batch_size"], actual["item_width"]) == (64, 4)


def test_train_settings_override_adaptive_setting(tmp_path):
    train_quietly(SMALL_LOG, tmp_path, settings=ONE_EPOCH)
    assert train_quietly(LARGE_LOG, config=tmp_path, settings={"batch_size": 64}).config["batch_size"] == 64


def test_config_without_data_defaults_is_unchanged(tmp_path):
    """Every config of format 1 is such a file."""
    expected = train_quietly(SMALL_LOG, tmp_path, settings=ONE_EPOCH).config
    edit_config(tmp_path, lambda config: config.pop("data_defaults"))
    assert train_quietly(LARGE_LOG, config=tmp_path).config == expected


def test_config_rejects_invalid_data_defaults(tmp_path):
    (tmp_path / "config.yaml").write_text("model: tally\ndata_defaults: {settings: [1]}")
    with pytest.raises(raykt.UserError, match=r"data_defaults\.settings is invalid"):
        train_quietly(SMALL_LOG, config=tmp_path)


def test_export_from_sample_adapts_to_full_log(tmp_path, monkeypatch, large_defaults):
    use_in_process_executor(monkeypatch)
    families = {"tally": {"default_ranges": True}, "listed": {"model": "tally", "batch_size": [64, 65]}}
    space = {"models": {name: family | ONE_EPOCH for name, family in families.items()}}
    raykt.sweep(LARGE_LOG, tmp_path / "run", space=space, trials_per_model=2, sample_students=30, progress=False)
    defaults, listed, tuned = (
        raykt.export(tmp_path / "run", tmp_path / str(number), trial=number) for number in range(3)
    )
    assert defaults.config["batch_size"] == listed.config["batch_size"] == 64
    assert train_quietly(LARGE_LOG, config=tmp_path / "0").config == large_defaults
    assert train_quietly(LARGE_LOG, config=tmp_path / "1").config["batch_size"] == 64
    retrained = train_quietly(LARGE_LOG, config=tmp_path / "2", sample_students=30)
    assert retrained.predict(SMALL_LOG).equals(tuned.predict(SMALL_LOG))


def test_train_refit_uses_every_student():
    scored = train_quietly(SMALL_LOG, model="best_lr", settings=ONE_EPOCH)
    refitted = train_quietly(SMALL_LOG, model="best_lr", settings=ONE_EPOCH, refit=True)
    assert refitted.metrics["test"] == scored.metrics["test"]
    assert scored.model.profile.answers < refitted.model.profile.answers == len(SMALL_LOG)


@pytest.mark.parametrize(
    ("value", "default", "new_default", "expected"),
    [
        (64, 64, 2048, 2048),
        (16, 0, 0, 16),
        (0.8, 0.5, 0.05, 0.08),
        (0.1, 0.5, 0.05, 0.05),
        (0.45, 0.1, 0.3, 0.45),  # a dropout of 1.35 would be invalid
        (0.2, 0.3, 0.3, 0.2),
    ],
)
def test_adaptive_setting_follows_new_default(value, default, new_default, expected):
    assert AdaptiveSetting(value=value, default=default).adapt(new_default) == pytest.approx(expected)
