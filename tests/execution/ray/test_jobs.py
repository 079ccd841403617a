"""The Ray Jobs client, against Ray's packaging code and a stub dashboard on loopback."""

import asyncio
import logging
import threading

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from ray._private import ray_constants
from ray._private.runtime_env.packaging import create_package

import raykt
from raykt.execution.ray import internals, job_logs
from raykt.execution.ray.jobs import MAX_UPLOAD_BYTES, JobClient, get_upload_size
from tests.programs import wait_until

TOKEN = "dummy-token"


class StubDashboard:
    """Serves at most one job. Each log stream appends the next entry of `streams` to that job's log."""

    def __init__(self):
        self.job = None
        self.log = "Running entrypoint for job 1: python\n"
        self.streams = []  # for each connection, the chunks that the job prints during it
        self.final_text = ""  # printed after the last stream has closed
        self.final_state = {"status": "SUCCEEDED"}  # None keeps the job running, and the last stream open
        self.accepts_websocket = True
        self.open_stream_count = 0
        self.uploads = []
        self.upload_response = (200, "")

    def start_job(self):
        self.job = {
            "type": "SUBMISSION",
            "submission_id": "1",
            "status": "RUNNING",
            "entrypoint": "python",
            "metadata": {"raykt": "a"},
        }

    async def handle_request(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.Response(status=401)
        if request.method == "PUT":
            self.uploads.append(await request.read())
            status, text = self.upload_response
            return web.Response(status=status, text=text)
        if request.path == "/api/jobs/1/logs/tail":
            return await self.stream_log(request)
        if (request.method, request.path) == ("POST", "/api/jobs/"):
            self.start_job()
            return web.json_response({"job_id": "1", "submission_id": "1"})
        bodies = {
            "/api/version": {"ray_version": "2.61.0"},
            "/api/jobs/": [self.job] if self.job else [],
            "/api/jobs/1": self.job,
            "/api/jobs/1/logs": {"logs": self.log},
            "/api/jobs/1/stop": {"stopped": True},
        }
        return web.json_response(bodies.get(request.path), status=200 if request.path in bodies else 404)

    async def stream_log(self, request):
        chunks = self.streams.pop(0)
        messages = [self.log, *chunks]  # as Ray's does, every stream starts from the first character
        self.log += "".join(chunks)
        if not self.streams and self.final_state:
            self.log += self.final_text
            self.job |= self.final_state
        if not self.accepts_websocket:
            return web.Response(status=400)
        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        self.open_stream_count += 1
        try:
            for message in messages:
                await websocket.send_str(message)
            if self.streams:
                request.transport.close()  # as a proxy does, with no close frame
            elif not self.final_state:
                await websocket.receive()
        finally:  # aiohttp cancels the handler when the client disconnects
            self.open_stream_count -= 1
        return websocket


@pytest.fixture
def dashboard(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    monkeypatch.setattr(job_logs, "_RECONNECT_INTERVAL", 0)
    internals.reset_token_cache()
    stub = StubDashboard()
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", stub.handle_request)
    server = TestServer(application, host="127.0.0.1")
    loop = asyncio.new_event_loop()
    loop.run_until_complete(server.start_server(access_log=None))
    stub.url = f"http://127.0.0.1:{server.port}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield stub
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.run_until_complete(server.close())
    loop.close()
    internals.reset_token_cache()


@pytest.fixture
def logged_lines(monkeypatch, caplog):
    """A function that returns the lines which the client has logged."""
    logger = logging.getLogger("raykt.execution.ray.jobs")
    caplog.set_level(logging.INFO, logger.name)
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    return lambda: [record.getMessage() for record in caplog.records if record.name == logger.name]


def test_upload_limit_matches_ray():
    assert MAX_UPLOAD_BYTES == ray_constants.DASHBOARD_CLIENT_MAX_SIZE


def test_upload_size_matches_ray_archive(tmp_path):
    directory = tmp_path / "job"
    (directory / "run" / "texts").mkdir(parents=True)
    for name, size in {"job.json": 10, "run/é.parquet": 100_000, "run/texts/empty": 0}.items():
        (directory / name).write_bytes(bytes(size))
    create_package(str(directory), tmp_path / "job.zip", include_gitignore=True)
    assert get_upload_size(directory) == (tmp_path / "job.zip").stat().st_size


def test_oversized_upload_is_rejected_before_sending(dashboard, tmp_path):
    with (tmp_path / "items.csv").open("wb") as stream:
        stream.truncate(MAX_UPLOAD_BYTES - 100)  # the archive's headers exceed the rest
    with pytest.raises(raykt.UserError, match=r"(?s)take 100\.0 MiB.*under 100 MiB.*give their URIs"):
        JobClient(dashboard.url).submit_job({"name": "a"}, tmp_path, "a")
    assert not dashboard.uploads


@pytest.mark.parametrize(
    ("response", "error_type", "expected"),
    [
        ((413, "Request Entity Too Large"), raykt.UserError, "rejected the upload as too large"),
        ((500, "Traceback:\n  line 401\nOSError: disk full\n"), raykt.TrainingFailed, "failed: OSError: disk full"),
        ((401, "Unauthorized"), raykt.UserError, "rejected the token"),
        ((403, "Forbidden"), raykt.UserError, "rejected the token"),
        ((502, "Bad Gateway"), raykt.UserError, "There is no Ray dashboard.*502"),
    ],
)
def test_http_error_names_its_cause(dashboard, tmp_path, response, error_type, expected):
    dashboard.upload_response = response
    with pytest.raises(error_type, match=expected):
        JobClient(dashboard.url).submit_job({"name": "a"}, tmp_path, "a")


@pytest.mark.parametrize("variable", ["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"])
def test_address_overrides_environment(dashboard, monkeypatch, variable):
    monkeypatch.setenv(variable, f"{dashboard.url}/another-cluster")
    assert JobClient(dashboard.url).get_latest_job("a") is None


@pytest.mark.parametrize("parameter", ["data", "items", "storage"])
def test_submit_sends_no_credentials(dashboard, parameter):
    arguments = {"data": "s3://bucket/log.csv"} | {parameter: "s3://key:secret@bucket/path"}
    with pytest.raises(raykt.UserError, match="credentials"):
        raykt.submit(out="a", address=dashboard.url, **arguments)
    assert not dashboard.uploads


@pytest.mark.parametrize("accepts_websocket", [True, False])
def test_follow_logs_yields_each_line_once(dashboard, logged_lines, accepts_websocket):
    """The connection drops twice, once within a line, and the last stream closes before the last lines."""
    dashboard.start_job()
    dashboard.accepts_websocket = accepts_websocket
    dashboard.streams = [["one\ntw", "o\nthr"], [], ["ee 100%\n"]]
    dashboard.final_text = "four\nfive"
    JobClient(dashboard.url).follow_logs("a")
    assert logged_lines() == ["one", "two", "three 100%", "four", "five"]


def test_follow_logs_works_inside_event_loop(dashboard, logged_lines):
    """A notebook runs its cells inside one."""

    async def run_cell():
        JobClient(dashboard.url).follow_logs("a")

    dashboard.start_job()
    dashboard.streams = [["one\n"]]
    asyncio.run(run_cell())
    assert logged_lines() == ["one"]


@pytest.mark.parametrize(("exit_code", "error_type"), [(2, raykt.UserError), (1, raykt.TrainingFailed)])
def test_failed_job_raises_its_last_line(dashboard, exit_code, error_type):
    dashboard.start_job()
    dashboard.streams = [["progress\n", "the cause\n"]]
    dashboard.final_state = {"status": "FAILED", "driver_exit_code": exit_code}
    with pytest.raises(error_type, match=r"^The job has failed: the cause$"):
        JobClient(dashboard.url).follow_logs("a")


def test_open_result_reads_stream_and_closes_it(dashboard):
    """The job keeps running, so the result can arrive only through the stream."""
    dashboard.streams = [['raykt result: {"value": 1}\n']]
    dashboard.final_state = None
    with JobClient(dashboard.url).open_result({"name": "a"}) as actual:
        assert actual == {"value": 1}
        wait_until(lambda: dashboard.open_stream_count == 0, timeout=10)
