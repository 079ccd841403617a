"""The commands that operate on a remote cluster."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

import raykt
from raykt.api.options import JOB_OPTIONS, SubmitOptions
from raykt.cli.diagnostics import print_diagnostics
from raykt.cli.options import DataArgument, JsonFlag, ModelFilesFlag, OutputDirectoryFlag, add_flags
from raykt.cli.printing import print_result

if TYPE_CHECKING:
    from raykt.api.remote import JobResult

DashboardFlag = Annotated[
    str | None, Option(metavar="URL", help="The URL of Ray's dashboard; by default http://127.0.0.1:8265.")
]
DetachFlag = Annotated[bool, Option("--detach", help="Return immediately, without following the job.")]
NameArgument = Annotated[str, Argument(metavar="NAME", help="The --out of raykt submit.")]

commands = Typer()
_job_commands = Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Follow, stop, resume or confirm a submitted sweep."
)
commands.add_typer(_job_commands, name="job")


def _print_job(result: "JobResult") -> None:
    name = result["name"]
    next_commands = {"succeeded": ["fetch", name, "--out", name], "stopped": ["job", "resume", name]}
    arguments = next_commands.get(result["state"], ["job", "follow", name])
    print(f"{name}: {result['state']}. Next: {shlex.join(['raykt', *arguments, '--address', result['address']])}")


@commands.command()
@add_flags(SubmitOptions)
def submit(
    data: DataArgument,
    out: Annotated[str, Option(metavar="NAME", help="A new name for the run on the cluster.")],
    address: DashboardFlag = None,
    detach: DetachFlag = False,
    model_files: ModelFilesFlag = None,
    as_json: JsonFlag = False,
    **keywords: Any,
) -> None:
    """Run a sweep on a cluster, as a Ray Job."""
    result = raykt.submit(data, out, address=address, detach=detach, model_files=model_files, **keywords)
    print_result(result, as_json, _print_job)


def _add_job_command(action: Literal["follow", "stop", "resume", "confirm"], help_text: str) -> None:
    @_job_commands.command(action, help=help_text)
    @add_flags(JOB_OPTIONS[action])
    def run_action(
        name: NameArgument,
        address: DashboardFlag = None,
        detach: DetachFlag = False,
        as_json: JsonFlag = False,
        **keywords: Any,
    ) -> None:
        print_result(raykt.job(action, name, address=address, detach=detach, **keywords), as_json, _print_job)


_add_job_command("follow", "Print the job's output until it ends. Ctrl-C leaves the job running.")
_add_job_command("stop", "Stop the job. The sweep can be resumed.")
_add_job_command("resume", "Finish or extend the sweep, in a new job.")
_add_job_command("confirm", "Cross-validate the sweep's best trials, in a new job.")


@commands.command()
@add_flags()
def fetch(
    run: Annotated[str, Argument(metavar="NAME|URI", help="A submitted run's name, or the location of a mirror.")],
    out: OutputDirectoryFlag,
    address: DashboardFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Download a run from a cluster or from storage."""
    raykt.fetch(run, out, address=address)
    print_result({"out": out}, as_json, f"Fetched {run} to {out}.")


@commands.command()
@add_flags()
def doctor(
    address: Annotated[
        str | None,
        Option(metavar="ADDR", help="HOST:PORT, auto, or a dashboard's URL. Without it, only this machine is checked."),
    ] = None,
    storage: Annotated[str | None, Option(metavar="URI", help="Check that the driver can write here.")] = None,
    wait_for_gpu: Annotated[
        str | None,
        Option(metavar="DURATION", help="If no GPU node is running, request one and wait this long, such as 15m."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check the versions, cores, memory, GPUs and storage of this machine or of every node. Exit 1 on a failure."""
    result = raykt.doctor(address=address, storage=storage, wait_for_gpu=wait_for_gpu)
    print_result(result, as_json, print_diagnostics)
    if not result["ok"]:
        raise Exit(1)
