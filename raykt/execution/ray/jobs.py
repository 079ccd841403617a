"""Runs sweeps as Ray Jobs: the driver runs on the head node, and the client needs only the dashboard's address.

Importing this module does not import Ray.
"""

import json
import logging
import os
import re
import signal
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raykt.errors import TrainingFailed, UserError, format_exception, format_option, truncate_text
from raykt.execution.ray.runtime import override_environment
from raykt.system.tempdir import create_temporary_directory

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

logger = logging.getLogger(__name__)

REQUEST_FILE = "job.json"
MAX_UPLOAD_BYTES = 100 * 2**20  # the dashboard's limit on a request body; Ray has no setting for it
_ENTRYPOINT = "python -m raykt.api.job"  # it reads REQUEST_FILE, so that no user input reaches a shell
_DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_RUN_NAME_KEY = "raykt"  # in a job's metadata
_RESULT_PREFIX = "raykt result: "
_RAY_LOG_LINE = re.compile("job_manager.py|^Running entrypoint")  # Ray writes these into every job's log
_STOP_POLL_INTERVAL = 0.3  # seconds
_SERVE_TIMEOUT = 3600  # seconds


def validate_run_name(name: object) -> str:
    """Return `name` as a string, or raise UserError if it is not safe as a directory name and in a job id."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", str(name), re.ASCII):
        raise UserError(
            f'"{truncate_text(name)}" cannot name a run on a cluster. '
            'Use up to 64 letters, digits, "_", "." and "-", starting with a letter or a digit.'
        )
    return str(name)


def get_upload_size(directory: Path) -> int:
    """Return the size in bytes of the uncompressed ZIP archive in which Ray uploads `directory`."""
    size = 22  # the archive's end record
    for path in directory.rglob("*"):
        if path.is_file():
            name_length = len(os.fsencode(path.relative_to(directory)))
            size += path.stat().st_size + 76 + 2 * name_length  # a local header and a central directory entry
    return size


def _format_upload_fix() -> str:
    return (
        f"Put the data and {format_option('items')} in storage and give their URIs, which the head reads, "
        f"or use {format_option('sample_students')}."
    )


class JobClient:
    """A client of one cluster's dashboard. Its methods raise UserError or TrainingFailed if a request fails.

    Args:
        address: The dashboard's URL. The default is $RAY_API_SERVER_ADDRESS or, if that is unset, the local port 8265.
    """

    def __init__(self, address: str | None) -> None:
        self.address = (address or os.environ.get("RAY_API_SERVER_ADDRESS") or _DEFAULT_ADDRESS).rstrip("/")
        if not re.match(r"https?://[^@]+$", self.address):
            raise UserError(
                f"{format_option('address')} must be the dashboard's URL, such as {_DEFAULT_ADDRESS}, "
                "with no credentials in it."
            )
        os.environ.setdefault("RAY_AUTH_MODE", "token")  # otherwise Ray's client sends no token
        from raykt.execution.ray import internals

        # Ray prefers this variable, and then RAY_ADDRESS, to its argument: the data would go to another cluster.
        with self._translate_errors(), override_environment({"RAY_API_SERVER_ADDRESS": self.address}):
            self._client = internals.create_job_client(self.address)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Replace the errors of a request to the dashboard with ones that name the cause and the fix."""
        from ray.exceptions import AuthenticationError
        from requests import HTTPError

        try:
            yield
        except AuthenticationError:  # includes HTTP 401 and 403
            raise UserError(
                f"{self.address} rejected the token, or none is set. Set RAY_AUTH_TOKEN to the cluster's token."
            ) from None
        except HTTPError as error:
            response = error.response
            assert response is not None  # `raise_for_status` always sets it
            if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                raise UserError(
                    f"A proxy at {self.address} rejected the upload as too large (HTTP 413).\n{_format_upload_fix()}"
                ) from None
            if response.status_code == HTTPStatus.INTERNAL_SERVER_ERROR:
                cause = response.text.strip().rpartition("\n")[2] or "HTTP 500"  # the body is a traceback
                raise TrainingFailed(
                    f"The Ray dashboard at {self.address} failed: {truncate_text(cause, 300)}\n"
                    "See dashboard.log on the head."
                ) from None
            raise self._make_connection_error(error) from None
        except (OSError, RuntimeError) as error:
            raise self._make_connection_error(error) from None

    def _make_connection_error(self, error: Exception) -> UserError:
        return UserError(
            f"There is no Ray dashboard at {self.address} ({format_exception(error)}).\n"
            f"Check {format_option('address')}, and that your tunnel is open."
        )

    def get_latest_job(self, run_name: str) -> "JobDetails | None":
        """Return the most recent job of the run, or None if it has had none."""
        with self._translate_errors():
            jobs = self._client.list_jobs()
        run_jobs = [job for job in jobs if (job.metadata or {}).get(_RUN_NAME_KEY) == run_name]
        return max(run_jobs, key=lambda job: job.start_time or 0, default=None)

    def _get_latest_job_id(self, run_name: str) -> str:
        job = self.get_latest_job(run_name)
        if not job or not job.submission_id:
            raise UserError(f'{self.address} has no job for the run "{run_name}". Check the name.')
        return job.submission_id

    def submit_job(self, request: Mapping[str, object], working_directory: Path, run_name: str | None) -> str:
        """Upload `working_directory`, start a job in it, and return the job's id.

        Args:
            request: What the job reads from REQUEST_FILE. Its "name" becomes part of the id.
            working_directory: The job's files. REQUEST_FILE is added to it.
            run_name: The run that the job writes to, if any. A run has one job at a time.

        Raises:
            UserError: If the run has a job that has not ended, or the upload is too large.
        """
        previous_job = self.get_latest_job(run_name) if run_name else None
        if previous_job and not previous_job.status.is_terminal():
            raise UserError(f'"{run_name}" is running on {self.address}. Follow it, or stop it first.')
        (working_directory / REQUEST_FILE).write_text(json.dumps(request, default=str), "utf-8")
        upload_size = get_upload_size(working_directory)
        if upload_size >= MAX_UPLOAD_BYTES:
            raise UserError(
                f"The job's data and files take {upload_size / 2**20:,.1f} MiB, but a Ray Job's upload must be under "
                f"{MAX_UPLOAD_BYTES // 2**20} MiB.\n{_format_upload_fix()}"
            )
        with self._translate_errors():
            job_id = self._client.submit_job(
                entrypoint=_ENTRYPOINT,
                submission_id=f"raykt-{request['name']}-{uuid.uuid4().hex[:8]}",
                runtime_env={"working_dir": str(working_directory)},
                metadata={_RUN_NAME_KEY: run_name} if run_name else None,
            )
        logger.debug("Submitted job %s to %s, with %d bytes.", job_id, self.address, upload_size)
        return job_id

    def _iter_output(self, job_id: str) -> Iterator[str]:
        """Yield the lines that the job prints until it ends, and then raise its error if it has failed."""
        from ray.job_submission import JobStatus

        from raykt.execution.ray.job_logs import iter_log_lines

        last_line = None
        with self._translate_errors():
            for line in iter_log_lines(self._client, job_id):
                if not _RAY_LOG_LINE.search(line):
                    last_line = line
                    yield line
            job = self._client.get_job_info(job_id)
        if job.status == JobStatus.FAILED:
            error_type = UserError if job.driver_exit_code == 2 else TrainingFailed
            raise error_type(f"The job has failed: {last_line or job.message}")

    def follow_logs(self, run_name: str) -> None:
        """Log each line that the run's latest job prints, at INFO, until the job ends.

        Raises:
            UserError: If the run has no job, or its job has exited with code 2.
            TrainingFailed: If the job has failed otherwise.
        """
        for line in self._iter_output(self._get_latest_job_id(run_name)):
            logger.info("%s", line)

    def stop_job(self, run_name: str) -> None:
        """Stop the run's latest job, and wait until it has ended."""
        job_id = self._get_latest_job_id(run_name)
        with self._translate_errors():
            self._client.stop_job(job_id)
            while not self._client.get_job_status(job_id).is_terminal():
                time.sleep(_STOP_POLL_INTERVAL)

    @contextmanager
    def open_result(self, request: Mapping[str, object]) -> Iterator[Any]:
        """Run a job, yield the JSON value that it passes to `print_result`, and stop the job after the block."""
        with create_temporary_directory() as directory:
            job_id = self.submit_job(request, directory, None)
        try:
            line = next((line for line in self._iter_output(job_id) if line.startswith(_RESULT_PREFIX)), None)
            if line is None:
                raise TrainingFailed(f"The job {job_id} was stopped before it had a result. Run the command again.")
            yield json.loads(line.removeprefix(_RESULT_PREFIX))
        finally:
            with suppress(OSError, RuntimeError):
                self._client.stop_job(job_id)

    def download_run(self, run_name: str, archive_path: Path) -> None:
        """Download the run as a ZIP archive.

        The Jobs API returns no files, but the dashboard serves Ray's log directory, so a job writes the archive there.
        """
        from raykt.execution.ray import internals

        request = {"name": run_name, "verb": "offer"}
        with self.open_result(request) as location, self._translate_errors(), archive_path.open("wb") as stream:
            stream.writelines(internals.iter_log_file(self._client, location))


def print_result(result: object) -> None:
    """In a job, print the JSON value that `JobClient.open_result` yields on the client."""
    print(_RESULT_PREFIX + json.dumps(result), flush=True)


@contextmanager
def serve_file() -> Iterator[Path]:
    """In a job, yield a path to write to. After the block, serve that file until the job is stopped or times out."""
    import ray

    ray.init(logging_level=logging.ERROR, log_to_driver=False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # replaces Ray's handler, so that the file is deleted
    context = ray.get_runtime_context()
    path = Path(context.get_temp_dir(), context.get_session_name(), "logs", f"raykt-{uuid.uuid4().hex}.zip")
    try:
        path.touch(0o600)
        yield path
        print_result({"node_id": context.get_node_id(), "filename": path.name})
        time.sleep(_SERVE_TIMEOUT)
    finally:
        path.unlink()
