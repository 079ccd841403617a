"""Data and runs in storage: a directory, or a real S3 server on loopback."""

import json
import shutil

import pytest
from pyarrow import fs

import raykt
from raykt.execution.in_process import InProcessExecutor
from raykt.runs import mirror
from raykt.search.trial_sources import RETAINED_TRIAL_COUNT
from raykt.system.storage import Store
from tests.logs import make_log
from tests.programs import find_free_ports, is_listening, require_program, start_process, wait_until
from tests.search.sweeps import IN_PROCESS, QUICK_SPACE, SteppedRunner, summarize_trials

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("storage")]
ACCESS_KEY = "dummy-key"
SECRET_KEY = "dummy-secret"


@pytest.fixture(scope="module")
def get_s3_uri(tmp_path_factory):
    """Start an S3 server, and return a function from a path to its URI."""
    directory = tmp_path_factory.mktemp("s3")
    credentials = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identity = {"name": "test", "credentials": [credentials], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    port_names = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    options = dict(zip(port_names, find_free_ports(len(port_names)), strict=True)) | {
        "ip": "127.0.0.1",
        "dir": directory,
        "s3": True,
        "s3.config": directory / "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": directory / "s.sock",
        "filer.localSocket": directory / "f.sock",
        "master.telemetry": False,
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "volume.minFreeSpace": 0,
    }
    query = f"?endpoint_override=127.0.0.1:{options['s3.port']}&scheme=http&region=us-east-1"
    flags = [f"-{name}={value}" for name, value in options.items()]
    with start_process(require_program("weed"), "server", *flags, cwd=directory), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        wait_until(lambda: is_listening(options["s3.port"]))
        file_system, _ = fs.FileSystem.from_uri(f"s3://school{query}&allow_bucket_creation=true")
        file_system.create_dir("school")
        yield lambda path: f"s3://school/{path}{query}"


@pytest.fixture(params=["s3", "directory"])
def get_location(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "directory":
        return lambda path: str(tmp_path / "shared disk" / path)
    return lambda path: request.getfixturevalue("get_s3_uri")(f"{tmp_path.name}/{path}")


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(mirror, "_SYNC_INTERVAL", 0.2)
    monkeypatch.setattr(mirror, "_HEARTBEAT_TIMEOUT", 3)


class ExitingRunner(SteppedRunner):
    """Exits in the second epoch of trial 2."""

    def step(self, request):
        result = super().step(request)
        if request.number == 2 and len(result.curve) == 2:
            raise SystemExit
        return result


def run_sweep(out, data=None, executor=IN_PROCESS, **options):
    return raykt.sweep(make_log() if data is None else data, out, space=QUICK_SPACE, executor=executor, **options)


def test_sweep_resumes_from_storage_alone(get_location, capfd):
    Store.from_location(get_location("data")).write("log.csv", make_log().to_csv(index=False).encode())
    expected = summarize_trials(run_sweep("reference", trials=14))
    storage = get_location("runs")
    location = get_location("runs/run")
    with pytest.raises(SystemExit):
        run_sweep("run", get_location("data/log.csv"), InProcessExecutor(ExitingRunner), trials=14, storage=storage)
    shutil.rmtree("run")
    assert raykt.status(location)["counts"]["running"] == 1
    assert summarize_trials(raykt.resume(location, executor=IN_PROCESS)) == expected
    assert summarize_trials(raykt.status(raykt.fetch(location, "fetched"))) == expected
    assert not raykt.export("fetched").metrics["retrained"]
    store = Store.from_location(location)
    names = store.list_file_sizes()
    assert 0 < sum(name.endswith(".safetensors") for name in names) <= RETAINED_TRIAL_COUNT
    assert not any(key.encode() in store.read(name) for name in names for key in (ACCESS_KEY, SECRET_KEY))
    assert SECRET_KEY not in "".join(capfd.readouterr())
    with pytest.raises(raykt.UserError, match="holds a run"):
        run_sweep("other/run", storage=storage)


def test_s3_mistakes_raise_user_errors(get_s3_uri, monkeypatch):
    with pytest.raises(raykt.UserError, match="There is no file"):
        raykt.inspect(get_s3_uri("missing.csv"))
    with pytest.raises(raykt.UserError, match="may not hold credentials") as error:
        raykt.inspect(get_s3_uri("log.csv").replace("//", f"//{ACCESS_KEY}:{SECRET_KEY}@"))
    assert SECRET_KEY not in str(error.value)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(raykt.UserError, match="cannot be reached"):
        raykt.status(get_s3_uri("run"))


def test_mirror_recovers_from_outage(tmp_path, monkeypatch, capfd, short_timeouts):
    is_unreachable = False
    stderr = ""
    write = Store.write

    def write_unless_unreachable(store, name, content):
        if is_unreachable and "storage" in store.root.removeprefix(str(tmp_path)):
            raise OSError("no route to host")
        write(store, name, content)

    def is_outage_logged():
        nonlocal stderr
        stderr += capfd.readouterr().err
        return "is unreachable" in stderr

    class OutageRunner(SteppedRunner):
        def step(self, request):
            nonlocal is_unreachable
            if request.number == 1:
                is_unreachable = not is_outage_logged()
                wait_until(is_outage_logged)
                is_unreachable = False
            return super().step(request)

    monkeypatch.setattr(Store, "write", write_unless_unreachable)
    status = run_sweep(
        tmp_path / "run", executor=InProcessExecutor(OutageRunner), trials=3, storage=tmp_path / "storage"
    )
    assert "is reachable again" in stderr + capfd.readouterr().err
    assert summarize_trials(raykt.status(tmp_path / "storage" / "run")) == summarize_trials(status)


def test_mirror_has_one_writer(tmp_path, monkeypatch, short_timeouts):
    first_run = tmp_path / "first" / "run"
    second_run = tmp_path / "second" / "run"
    location = tmp_path / "storage" / "run"
    run_sweep(first_run, trials=1, storage=location.parent)
    with mirror.Mirror(first_run, str(location)) as first_mirror:
        with pytest.raises(raykt.UserError, match="Another machine is running"):
            raykt.resume(second_run, storage=location.parent, executor=IN_PROCESS)
        with monkeypatch.context() as patch:  # simulates a network partition
            patch.setattr(first_mirror, "_upload_changes", lambda: None)
            raykt.resume(second_run, trials=2, storage=location.parent, executor=IN_PROCESS)
            with (first_run / "journal.log").open("ab") as journal:
                journal.write(b"{}\n")
        wait_until(lambda: first_mirror.superseded)
    assert (location / "journal.log").read_bytes() == (second_run / "journal.log").read_bytes()


def test_mirror_resumed_in_place_is_not_overwritten(tmp_path, monkeypatch, short_timeouts):
    written_names = set()
    write = Store.write

    def record_write(store, name, content):
        written_names.add(name)
        write(store, name, content)

    run = tmp_path / "run"
    location = tmp_path / "storage" / "run"
    run_sweep(run, trials=1, storage=location.parent)
    with mirror.Mirror(run, str(location)), pytest.raises(raykt.UserError, match="Another machine is running"):
        raykt.resume(location, trials=2, executor=IN_PROCESS)
    link = tmp_path / "link"
    link.symlink_to(location)
    monkeypatch.setattr(Store, "write", record_write)
    status = raykt.resume(link, trials=3, executor=IN_PROCESS)
    assert written_names & {"driver.json", "journal.log", "manifest.json"} == {"driver.json"}
    assert len(status["trials"]) == 3
    assert summarize_trials(raykt.resume(run, executor=IN_PROCESS)) == summarize_trials(status)


def test_doctor_checks_s3_and_leaves_no_object(get_s3_uri, monkeypatch):
    def get_storage_failure():
        return raykt.doctor(storage=get_s3_uri("doctor"))["nodes"][0]["checks"][-1]["failure"]

    assert get_storage_failure() is None
    assert not Store.from_location(get_s3_uri("doctor")).list_file_sizes()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "has credentials" in get_storage_failure()
