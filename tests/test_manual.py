"""The manual's commands and links. Examples that need Ray run in execution/ray/."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

import raykt
from raykt.cli.app import app
from tests.logs import ROOT, run_doc_commands
from tests.search.sweeps import use_in_process_executor

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_commands_parse(page):
    scripts = "".join(re.findall(r"(?s)```sh\n(.*?)```", page.read_text("utf-8")))
    root_command = typer.main.get_command(app)
    for line in re.findall(r"^raykt .*", scripts, re.MULTILINE):
        command = root_command
        arguments = shlex.split(line, comments=True)[1:]
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("raykt", arguments)  # raises a usage error for an unknown or missing parameter


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            assert anchor in list_anchors(target)


@pytest.mark.slow
def test_states_example_runs(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_doc_commands(cli, "states.md")
    assert raykt.load("again").kc_labels == raykt.load("model").kc_labels
    assert Path("student.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_exports_example_runs(answers, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_in_process_executor(monkeypatch)
    raykt.sweep(answers, "run", space="best_lr", trials=1)
    Path("new.csv").write_text("student,item,correct\nann,q1,1\n")
    run_doc_commands(cli, "exports.md")
    assert raykt.load("again").metrics["test"] == raykt.load("best").metrics["test"]
    assert len(Path("p.csv").read_text().splitlines()) == 2
