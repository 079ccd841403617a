"""The HTML report, as a browser renders it."""

import base64
import os
import re
import subprocess
from html.parser import HTMLParser

import pytest
from matplotlib.image import imread

import raykt
from raykt.execution.in_process import InProcessExecutor
from tests.logs import make_log
from tests.programs import require_program
from tests.search.sweeps import IN_PROCESS, SteppedRunner, create_run

SKILL_WITH_MARKUP = '<img id="injected" src=x>$\\frac$'
OFFLINE_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(html)
        self.images = {attributes["alt"]: attributes["src"] for tag, attributes in self.tags if tag == "img"}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def run_chromium(file, *flags):
    command = [require_program("chromium"), *flags, *OFFLINE_FLAGS, f"--user-data-dir={file.parent}/profile"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    return subprocess.run([*command, file.as_uri()], capture_output=True, text=True, timeout=120, check=True).stdout


def parse_report(run):
    return ParsedPage(raykt.report(run, run.parent / "report.html").read_text("utf-8"))


@pytest.mark.slow
def test_confirmed_report_renders_safely_in_chromium(tmp_path):
    log = make_log(students=100).replace({"skill": {"s1": SKILL_WITH_MARKUP}})
    run = tmp_path / "a <b> run"
    settings = {"m": {"low": 0, "high": 5}, "k": {"low": 1, "high": 5}, "epochs": 2, "kc_count": 3, "width": 8}
    raykt.sweep(log, run, space={"models": {"eakt": settings, "sakt": {"lr": 1e30}}}, trials=10, executor=IN_PROCESS)
    raykt.confirm(run, top=2, executor=IN_PROCESS)
    file = raykt.report(run, tmp_path / "report.html")
    page = ParsedPage(run_chromium(file, "--dump-dom"))
    assert re.search(r"(?s)confirmed winner is eakt, trial \d+, with test AUC 0\.\d+ \(.*Leaderboard", page.text)
    assert list(page.images) == [
        *("Best score over time", "Learning curves", "Parameter importance: eakt", "m against k"),
        *("Calibration", "By history length", "By skill", "Q-matrix"),
    ]
    assert "NaN" in page.text.partition("Failed trials")[2]
    assert re.search(r"[+-]0\.\d{4} \(", page.text.partition("Leaderboard")[2])  # a Δ AUC with its interval

    assert "a <b> run" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "b"}
    assert not any(attributes.get("id") == "injected" for _, attributes in page.tags)
    svgs = [base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")) for source in page.images.values()]
    assert any(b"injected" in svg for svg in svgs)
    assert not any(b"pupil-" in svg or b"<img" in svg for svg in svgs)
    assert log["student"].str.startswith("pupil-").all()
    assert "pupil-" not in file.read_text("utf-8")

    run_chromium(file, f"--screenshot={tmp_path / 'page.png'}", "--window-size=1300,2400")
    is_orange = abs(imread(tmp_path / "page.png")[..., :3] - [1, 0.5, 0.05]).sum(axis=-1) < 0.2
    assert is_orange.any()  # only the charts have that color


@pytest.mark.slow
def test_report_on_running_sweep(tmp_path):
    run = tmp_path / "run"
    texts = []

    class ReportingRunner(SteppedRunner):
        def step(self, request):
            texts.append(parse_report(run).text)
            return super().step(request)

    executor = InProcessExecutor(ReportingRunner)
    raykt.sweep(make_log(), run, space="dkt", trials=2, settings={"epochs": 1}, executor=executor)
    assert "No trial is complete yet" in texts[0]
    assert "The best so far is dkt, trial 0, with validation AUC" in texts[1]
    assert "test AUC" not in texts[1]


@pytest.mark.slow
def test_report_shows_pareto_front(tmp_path):
    raykt.simulate(tmp_path / "data", students=60, steps=10)
    options = {"space": "dkt", "trials": 3, "settings": {"epochs": 1}, "objective": "auc,wrs"}
    raykt.sweep(tmp_path / "data", tmp_path / "run", executor=IN_PROCESS, **options)
    assert "Pareto front" in parse_report(tmp_path / "run").images


def test_report_cannot_overwrite_journal(tmp_path):
    journal = create_run(tmp_path, trials=1) / "journal.log"
    expected = journal.read_bytes()
    with pytest.raises(raykt.UserError, match="must name a"):
        raykt.report(tmp_path, journal)
    assert journal.read_bytes() == expected
