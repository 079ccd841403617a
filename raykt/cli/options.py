"""The parameters that commands share, and the generation of flags from the option groups of `raykt.api.options`."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from typer import Argument, Exit, Option

from raykt.api.log_output import log_to_stderr, use_log_level
from raykt.api.options import DURATION, CommandOptions, OptionsClass, get_option_fields
from raykt.errors import Interrupted, UserError, get_flag_name, truncate_text
from raykt.system.options import get_metavar

logger = logging.getLogger(__name__)
type Command = Callable[..., None]

DataArgument = Annotated[
    str, Argument(metavar="DATA", help="A file, a directory, a quoted glob, a URI or a benchmark data set's name.")
]
RunArgument = Annotated[str, Argument(metavar="RUN", help="The output directory of a sweep.")]
ExportArgument = Annotated[str, Argument(metavar="MODEL", help="The output directory of export or train.")]
OutputDirectoryFlag = Annotated[str, Option("--out", metavar="DIR", help="A new directory for the result.")]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object on stdout, and nothing else.")]
ModelFilesFlag = Annotated[
    list[str] | None,
    Option("--model-file", metavar="FILE.py", help="The source file of a user-defined model. Repeatable."),
]
_VerboseFlag = Annotated[bool, Option("--verbose", help="Also print debug messages and tracebacks on stderr.")]


def add_flags(options_class: OptionsClass = CommandOptions) -> Callable[[Command], Command]:
    """Return a decorator that gives a command `--verbose`, and a flag for each option of `options_class`.

    The command receives those options in `**keywords`, in the form that the public functions accept.
    """
    fields = {name: field for name, field in get_option_fields(options_class).items() if field.description}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(verbose: bool, **arguments: Any) -> None:
            for name, field in fields.items():
                if _is_mapping(field):
                    arguments[name] = _parse_pairs(name, arguments[name] or [])
            with use_log_level(logging.DEBUG) if verbose else nullcontext(), log_to_stderr():
                try:
                    command(**arguments)
                except Interrupted as interruption:
                    print(interruption, file=sys.stderr)
                    raise Exit(128 + interruption.signal_number) from None
                except Exit:
                    raise
                except Exception:
                    logger.debug("The command failed.", exc_info=True)
                    raise

        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.kind is not parameter.VAR_KEYWORD]
        parameters += [_make_flag(name, field) for name, field in fields.items()]
        parameters.append(_make_parameter("verbose", False, _VerboseFlag))
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate


def _make_flag(name: str, field: FieldInfo) -> inspect.Parameter:
    """A switch or a number is parsed by Typer. Any other value is passed on as text, for the field to validate."""
    metavar = get_metavar(field)
    value_type = _get_flag_type(field)
    default = field.default if isinstance(field.default, value_type) else None
    option = Option(get_flag_name(name), metavar=metavar, help=field.description, show_default=bool(metavar))
    flag_type: Any = list[str] if _is_mapping(field) else value_type
    return _make_parameter(name, default, Annotated[flag_type | None, option])


def _make_parameter(name: str, default: object, annotation: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _get_flag_type(field: FieldInfo) -> type:
    if DURATION in field.metadata:
        return str
    members = get_args(field.annotation) if get_origin(field.annotation) in (Union, UnionType) else [field.annotation]
    value_types = [member for member in members if member is not NoneType]
    return value_types[0] if value_types in ([bool], [int], [float]) else str


def _is_mapping(field: FieldInfo) -> bool:
    return get_origin(field.annotation) in (dict, Mapping)


def _parse_pairs(name: str, texts: list[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, separator, value = text.partition("=")
        if not separator:
            raise UserError(f'{get_flag_name(name)} takes NAME=VALUE, got "{truncate_text(text)}".')
        pairs[key.strip()] = value
    return pairs
