"""A process runner for Ray's cluster launcher that records ssh and rsync commands and executes none."""

import json
import re
import shlex
import stat
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from string import Template

import dockerfile
from ray.scripts import scripts

from tests.logs import ROOT

CLUSTER_DIRECTORY = ROOT / "cluster"


def get_image_instructions(name):
    """Return the arguments of each Dockerfile instruction called `name`."""
    return [step.value for step in dockerfile.parse_file(str(CLUSTER_DIRECTORY / "Dockerfile")) if step.cmd == name]


def get_image_environment():
    return dict(pair for words in get_image_instructions("ENV") for pair in batched(words, 2))


def parse_login_shell(command):
    """Return the command that Ray wrapped in `bash --login -c -i`."""
    return re.fullmatch(r"source ~/.bashrc; export [^&]*&& \((.*)\)", shlex.split(command)[-1], re.DOTALL)[1]


@dataclass
class Upload:
    content: str
    mode: int


@dataclass
class Host:
    """What the launcher has sent to one machine."""

    has_gpu: bool
    commands: list[str] = field(default_factory=list)
    uploads: dict[str, Upload] = field(default_factory=dict)  # by destination path
    identity_files: set[str] = field(default_factory=set)

    def get_output(self, command):
        """Return the output of `command` on a machine with Docker and NVIDIA's container toolkit."""
        if command == "nvidia-smi" and not self.has_gpu:
            raise OSError("nvidia-smi: no devices were found")
        environment = get_image_environment()
        outputs = {
            "command -v docker": "/usr/bin/docker",
            ".State.Running": json.dumps(any(line.startswith("docker run") for line in self.commands)),
            ".Config.Env": json.dumps([f"{key}={value}" for key, value in environment.items()]),
            ".Runtimes": "map[nvidia:{nvidia-container-runtime []} runc:{runc []}]",
            "/proc/meminfo": "MemAvailable: 16000000 kB",
            "printenv HOME": environment.get("HOME", "/home/ray"),
        }
        return next((output for pattern, output in outputs.items() if pattern in command), "")

    def get_docker_run_arguments(self):
        [command] = [command for command in self.commands if command.startswith("docker run")]
        return shlex.split(command)

    def get_container_commands(self):
        commands = [command for command in self.commands if "/bin/bash -c" in command]
        return [parse_login_shell(shlex.split(command)[-1]) for command in commands]

    def parse_ray_start(self):
        """Return the environment of `ray start`, and its options as Ray's own command line parses them."""
        [command] = [command for command in self.get_container_commands() if "ray start" in command]
        prefix, _, arguments = command.partition("ray start")
        assignments = [word for word in shlex.split(prefix.replace(";", " ")) if word != "export"]
        environment = get_image_environment() | dict(word.split("=", 1) for word in assignments)
        context = scripts.start.make_context("start", shlex.split(Template(arguments).substitute(environment)))
        return environment, context.params


class RecordingRunner:
    """Replaces the `subprocess` module in Ray's command runners."""

    DEVNULL = None

    def __init__(self, hosts):
        self.hosts = hosts  # by IP address

    def check_output(self, arguments, **_):
        if arguments[0] == "rsync":
            address, destination = arguments[-1].partition("@")[2].split(":")
            source = Path(arguments[-2])
            self.hosts[address].uploads[destination] = Upload(source.read_text(), stat.S_IMODE(source.stat().st_mode))
            return b""
        host = self.hosts[arguments[arguments.index("bash") - 1].partition("@")[2]]
        if "-i" in arguments[: arguments.index("bash")]:
            host.identity_files.add(arguments[arguments.index("-i") + 1])
        command = parse_login_shell(arguments[-1])
        host.commands.append(command)
        return host.get_output(command).encode()

    check_call = check_output
