"""Run a sweep on a cluster as a Ray Job, and download its run. `raykt.api.job` executes the requests sent here."""

import os
import shlex
import shutil
import signal
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from raykt.api.log_output import with_logging
from raykt.api.options import JOB_OPTIONS, ClusterOptions, SubmitOptions, document_options
from raykt.errors import Interrupted, UserError, make_unknown_name_error
from raykt.execution.ray.jobs import JobClient, validate_run_name
from raykt.runs import mirror
from raykt.runs.directory import JOURNAL
from raykt.system.atomic import create_directory_atomically, validate_output_directory
from raykt.system.manifest import read_manifest
from raykt.system.storage import MANIFEST, PathLike, Store, is_uri, validate_no_credentials
from raykt.system.tempdir import create_temporary_directory
from raykt.system.trust import get_submission_grants, trust_run

if TYPE_CHECKING:
    from raykt.models.registry import ModelFiles

UPLOADED_RUN = "run"  # the prepared run, in the job's working directory
_UPLOADED_WARM_START = "warm_start"


class JobResult(TypedDict):
    """The result of `submit` and `job`."""

    name: str
    address: str
    state: str  # Ray's job status in lowercase: pending, running, stopped, succeeded or failed


@with_logging
@document_options(SubmitOptions)
def submit(
    data: object,
    out: str,
    *,
    address: str | None = None,
    detach: bool = False,
    model_files: "ModelFiles" = None,
    progress: bool = True,
    **keywords: Any,
) -> JobResult:
    """Run a sweep on a cluster, as a Ray Job.

    Args:
        data: The log. A URI is read by the cluster. Other data are prepared here, and uploaded without student ids.
        out: A new name for the run on the cluster.
        address: The URL of Ray's dashboard; by default RAY_API_SERVER_ADDRESS, or http://127.0.0.1:8265.
        detach: Whether to return as soon as the job is submitted.
        model_files: The source files of user-defined models, which are uploaded.
        progress: Whether to copy the job's output to stderr.

    Returns:
        The run's `name`, the dashboard's `address` and the job's `state`.

    Raises:
        UserError: If an option, the space or the log is invalid, or the dashboard is unreachable.
        TrainingFailed: If the job fails.
        Interrupted: After Ctrl-C. The job keeps running.
    """
    from raykt.api.session import build_execution_options
    from raykt.api.sweeps import prepare_sweep
    from raykt.models.user_code import trust_submission

    for location in (data, *keywords.values()):
        validate_no_credentials(location)
    name = validate_run_name(out)
    options = SubmitOptions.from_keywords(keywords)
    execution = build_execution_options(options.placement, ClusterOptions())
    client = JobClient(address)
    with create_temporary_directory() as directory:
        if is_uri(data):
            job_keywords = {"data": data} | _stage_input_files(name, options, model_files, directory)
            _send_request(client, "sweep", name, job_keywords, directory)
        else:
            spec, budget = prepare_sweep(data, options, model_files, partial(execution.validate, connect=False))
            spec.create_run(directory / UPLOADED_RUN, budget, {})
            trust_submission(name, spec.space.get_model_classes().values())
            _send_request(client, "begin", name, options.placement.to_keywords(), directory)
    if not detach:
        _follow_job(client, name)
    return _get_job_result(client, name)


@with_logging
def job(
    action: Literal["follow", "stop", "resume", "confirm"],
    name: str,
    *,
    address: str | None = None,
    detach: bool = False,
    model_files: "ModelFiles" = None,
    progress: bool = True,
    **keywords: Any,
) -> JobResult:
    """Follow or stop a submitted run's job, or start a job that resumes or confirms the run.

    Args:
        action: What to do.
        name: The run's name, which was the `out` of `submit`.
        address: The URL of Ray's dashboard, as for `submit`.
        detach: Whether to return without following the job.
        model_files: The source files of user-defined models, as paths on the cluster's head.
        progress: Whether to copy the job's output to stderr.
        **keywords: The options of `resume` or `confirm`, for the action of that name.

    Returns:
        The run's `name`, the dashboard's `address` and the job's `state`.

    Raises:
        UserError: If an option is invalid, the dashboard is unreachable, or it has had no job for `name`.
        TrainingFailed: If the job fails.
        Interrupted: After Ctrl-C. The job keeps running.
    """
    if action not in JOB_OPTIONS:
        raise make_unknown_name_error("action", action, JOB_OPTIONS)
    validate_no_credentials(keywords.get("storage"))
    job_keywords = JOB_OPTIONS[action].from_keywords(keywords).to_keywords()
    name = validate_run_name(name)
    client = JobClient(address)
    if action == "stop":
        client.stop_job(name)
    elif action != "follow":
        if model_files:
            job_keywords["model_files"] = model_files
        with create_temporary_directory() as directory:
            _send_request(client, action, name, job_keywords, directory)
    if not detach and action != "stop":
        _follow_job(client, name)
    return _get_job_result(client, name)


@with_logging
def fetch(run: PathLike, out: PathLike, *, address: str | None = None) -> Path:
    """Download a run, which may still be active, from its mirror or from a cluster.

    Args:
        run: The directory or URI of a mirror, or the name of a submitted run.
        out: A new directory for the copy.
        address: The URL of Ray's dashboard, as for `submit`.

    Returns:
        The path of the copy.

    Raises:
        UserError: If the run is not found, the download is incomplete, or `out` is not empty.
        TrainingFailed: If the job that serves the run fails.
    """
    path = validate_output_directory(out)
    if is_uri(run) or (not address and Path(run).expanduser().is_dir()):
        mirror.download_run(str(run), path)
        name = Store.from_location(run).name
    else:
        name = validate_run_name(run)
        _download_from_cluster(JobClient(address), name, out)
    trust_run(read_manifest(path, "run"), get_submission_grants(name))
    return path


def _stage_input_files(name: str, options: SubmitOptions, model_files: "ModelFiles", directory: Path) -> dict[str, Any]:
    """Copy each local file that the options name into `directory`, and return keywords that name the copies."""
    from raykt.models import registry
    from raykt.models.user_code import trust_submission
    from raykt.search.space import Space

    user_models = registry.load_files(model_files)
    Space.load(options.search.space, user_models)  # fails here, and not on the cluster
    keywords = options.to_keywords()
    for key in ("space", "items"):
        if key in keywords:
            keywords[key] = _stage_file(keywords[key], directory)
    keywords["settings"] = dict(options.search.settings)
    if "q_matrix" in keywords["settings"]:
        keywords["settings"]["q_matrix"] = _stage_file(keywords["settings"]["q_matrix"], directory)
    if options.search.warm_start:
        mirror.download_run(str(options.search.warm_start), directory / _UPLOADED_WARM_START, only=(MANIFEST, JOURNAL))
        keywords["warm_start"] = _UPLOADED_WARM_START
    source_files = {registry.get_model_source(model).file for model in user_models}
    keywords["model_files"] = [_stage_file(file, directory) for file in source_files]
    trust_submission(name, user_models)
    return keywords


def _stage_file(value: object, directory: Path) -> object:
    """If `value` names a local file, copy it into `directory` and return the copy's name. Else return `value`."""
    if not (isinstance(value, str | os.PathLike) and Path(value).expanduser().is_file()):
        return value
    unique_name = f"{len(list(directory.iterdir()))}-{Path(value).name}"
    shutil.copyfile(Path(value).expanduser(), directory / unique_name)
    return unique_name


def _send_request(client: JobClient, verb: str, name: str, keywords: Mapping[str, Any], directory: Path) -> None:
    request = {"verb": verb, "name": name, "options": keywords, "grants": get_submission_grants(name)}
    client.submit_job(request, directory, name)


def _follow_job(client: JobClient, name: str) -> None:
    try:
        client.follow_logs(name)
    except KeyboardInterrupt:
        command = shlex.join(["raykt", "job", "follow", name, "--address", client.address])
        raise Interrupted(f"The job keeps running. Follow it with: {command}", signal.SIGINT) from None


def _get_job_result(client: JobClient, name: str) -> JobResult:
    latest_job = client.get_latest_job(name)
    if latest_job is None:
        raise UserError(f'{client.address} has no job for the run "{name}". Check the name.')
    return JobResult(name=name, address=client.address, state=latest_job.status.value.lower())


def _download_from_cluster(client: JobClient, name: str, out: PathLike) -> None:
    with create_temporary_directory() as download_directory, create_directory_atomically(out) as directory:
        archive = download_directory / "run.zip"
        client.download_run(name, archive)
        try:
            shutil.unpack_archive(archive, directory)
        except (shutil.ReadError, zipfile.BadZipFile):
            raise UserError(f"The download of {name} is incomplete. Fetch it again.") from None
