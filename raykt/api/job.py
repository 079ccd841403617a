"""The entry point of a Ray Job on the cluster's head. It executes the request that `raykt.api.remote` has uploaded."""

import json
import os
import shutil
import zipfile
from contextlib import chdir, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raykt.api.log_output import log_to_stderr
from raykt.api.remote import UPLOADED_RUN
from raykt.errors import Interrupted, UserError, exit_cleanly
from raykt.execution.ray import jobs
from raykt.runs import mirror
from raykt.runs.directory import JOURNAL, RunDirectory
from raykt.system.atomic import create_directory_atomically, validate_output_directory
from raykt.system.storage import MANIFEST, join_location
from raykt.system.tempdir import create_temporary_directory
from raykt.system.trust import Grants, trust_run


def execute_request() -> None:
    """Execute the request in the working directory. Its `verb` is doctor, offer, sweep, begin, resume or confirm."""
    request = json.loads(Path(jobs.REQUEST_FILE).read_bytes())
    verb = request["verb"]
    keywords = request.get("options", {})
    runs_directory = Path(os.environ.get("RAYKT_RUNS", "~/raykt-runs")).expanduser()
    run = runs_directory / request["name"]
    if verb == "doctor":
        from raykt.api.doctor import check_cluster

        reports = check_cluster("auto", runs_directory=runs_directory, **keywords)
        jobs.print_result([asdict(report) for report in reports])
    elif verb == "offer":
        with jobs.serve_file() as archive_path:
            _archive_run(RunDirectory(run), archive_path)
    else:
        try:
            _run_trials(verb, run, keywords, request.get("grants", {}))
        except Interrupted as interruption:
            print("Stopped.")
            raise SystemExit(128 + interruption.signal_number) from None


def _run_trials(verb: str, run: Path, keywords: dict[str, Any], grants: Grants) -> None:
    from raykt.api.session import open_or_download_run
    from raykt.api.sweeps import confirm, resume, sweep

    if verb == "sweep":
        sweep(out=run, **keywords)
        return
    storage = keywords.get("storage")
    if verb == "begin":
        _install_uploaded_run(run, storage)
    trust_run(open_or_download_run(run, storage).manifest, grants)
    if verb == "confirm":
        print("\n".join(confirm(run, **keywords)["verdict"]))
    else:
        resume(run, **keywords)


def _install_uploaded_run(run: Path, storage: str | None) -> None:
    fix = f"Resume it with raykt job resume {run.name}, or choose another --out."
    validate_output_directory(run, fix)
    if storage and mirror.contains_run(join_location(storage, run.name)):
        raise UserError(f"{storage} holds a run {run.name}. {fix}")
    with create_directory_atomically(run) as directory:
        shutil.copytree(UPLOADED_RUN, directory, dirs_exist_ok=True)


def _archive_run(run: RunDirectory, archive_path: Path) -> None:
    """The journals are archived first, so that they refer to no file that the archive lacks."""
    with zipfile.ZipFile(archive_path, "w") as archive:
        for path in [*run.path.rglob(JOURNAL), run.path / MANIFEST]:
            archive.write(path, path.relative_to(run.path))
        remaining_names = run.store.list_file_sizes().keys() - set(archive.namelist())
        for name in filter(mirror.should_upload, remaining_names):
            with suppress(FileNotFoundError):
                archive.write(run.path / name, name)


def main() -> None:
    """Execute the request in a private copy of the working directory, and exit as the CLI does."""
    # Another node on this machine deletes the job's working directory when it unpacks its own copy.
    with (
        exit_cleanly(),
        log_to_stderr(),
        create_temporary_directory() as directory,
        chdir(shutil.copytree(".", directory / "job")),
    ):
        execute_request()


if __name__ == "__main__":
    main()
