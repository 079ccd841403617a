"""Which log records reach stderr, and what a call leaves of the logging configuration."""

import io
import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress

import pytest
from rich.console import Console
from rich.live import Live

import raykt
from raykt.api.log_output import log_to_stderr, use_log_level
from tests.logs import make_log

logger = logging.getLogger("raykt.example")


def log_each_level():
    logger.debug("debug")
    logger.info("info")
    logger.warning("warning")


def get_configuration():
    package_logger = logging.getLogger("raykt")
    return package_logger.level, package_logger.propagate, list(package_logger.handlers)


@pytest.mark.parametrize(
    ("progress", "level", "expected"),
    [
        (True, logging.NOTSET, "info\nwarning\n"),
        (False, logging.NOTSET, "warning\n"),
        (True, logging.DEBUG, "debug\ninfo\nwarning\n"),
        (False, logging.DEBUG, "warning\n"),
    ],
)
def test_handler_prints_enabled_levels(capsys, progress, level, expected):
    with use_log_level(level), log_to_stderr(progress):
        log_each_level()
    assert capsys.readouterr() == ("", expected)


def test_nested_call_inherits_progress_and_prints_once(capsys):
    with log_to_stderr(False), log_to_stderr():
        log_each_level()
    assert capsys.readouterr().err == "warning\n"


def test_root_handler_does_not_repeat_records(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
    with log_to_stderr():
        log_each_level()
    assert capsys.readouterr().err == "info\nwarning\n"


@pytest.mark.parametrize(("progress", "expected"), [(True, "info\nwarning\n"), (False, "warning\n")])
def test_background_thread_follows_the_call(capsys, progress, expected):
    with log_to_stderr(progress), ThreadPoolExecutor() as pool:
        pool.submit(log_each_level).result()
    assert capsys.readouterr().err == expected


def test_overlapping_calls_keep_their_own_progress(capsys):
    expected_configuration = get_configuration()
    has_started = threading.Event()
    may_finish = threading.Event()

    def run_call():
        with log_to_stderr(True):
            has_started.set()
            assert may_finish.wait(30)
            logger.info("shown")

    with ThreadPoolExecutor() as pool:
        with log_to_stderr(False):
            call = pool.submit(run_call)
            assert has_started.wait(30)
            logger.info("hidden")
        may_finish.set()
        call.result()
    assert capsys.readouterr().err == "shown\n"
    assert get_configuration() == expected_configuration


def test_failed_call_restores_configuration(tmp_path):
    expected = get_configuration()
    with pytest.raises(raykt.UserError):
        raykt.inspect(tmp_path / "missing.csv")
    assert get_configuration() == expected


def test_line_is_printed_above_live_display():
    terminal = io.StringIO()
    with log_to_stderr(), Live("leaderboard", console=Console(file=terminal, force_terminal=True), auto_refresh=False):
        logger.info("[1/4] trial 0")
    assert "trial" in terminal.getvalue().partition("\n")[0]


def test_train_survives_closed_stderr_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    model = None
    with suppress(BrokenPipeError), os.fdopen(write_end, "w") as pipe, redirect_stderr(pipe):  # closing it flushes
        model = raykt.train(make_log(), model="best_lr", settings={"epochs": 1})
    assert model is not None


@pytest.mark.parametrize("progress", [True, False])
def test_train_logs_epochs_only_with_progress(capsys, progress):
    raykt.train(make_log(), model="best_lr", settings={"epochs": 1}, progress=progress)
    output = capsys.readouterr().err
    assert "best_lr, epoch 1: validation AUC" in output if progress else output == ""
