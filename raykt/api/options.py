"""The option groups, and which of them each command takes.

A field is the only declaration of its option: the keyword argument, its documentation and the CLI flag derive from it.
`raykt --help` imports this module, so validators import what they need themselves.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Annotated, Any, Self, cast

from pydantic import BeforeValidator, SkipValidation, ValidationInfo, model_validator
from pydantic.fields import FieldInfo

from raykt.data.ingest.options import ReadOptions
from raykt.errors import UserError, format_option, validate_integer
from raykt.system.options import Options, declare_option, validate_keywords


def _make_integer_validator(minimum: int = 1, maximum: int = 2**32 - 1) -> BeforeValidator:
    def validate(value: Any, info: ValidationInfo) -> int:
        validate_integer(format_option(str(info.field_name)), value, minimum, maximum)
        return int(value)

    return BeforeValidator(validate)


def _parse_seconds(value: str | float | timedelta, info: ValidationInfo) -> float:
    from raykt.search.budget import parse_duration

    return parse_duration(value, str(info.field_name))


def _parse_objectives(value: str | Iterable[str]) -> tuple[str, ...]:
    from raykt.runs.objectives import parse_objectives

    return parse_objectives(value)


DURATION = BeforeValidator(_parse_seconds)  # accepts "1h30m", a timedelta or seconds
_POSITIVE = _make_integer_validator()
_SEED = _make_integer_validator(minimum=0)
_PathLike = str | os.PathLike[str]
_SETTINGS_FIELD = declare_option({}, "KEY=VALUE", "Pin a model setting; raykt models lists them. Repeatable.")


class SplitOptions(Options):
    """Which answers are held out."""

    split: str | None = declare_option(
        None,
        "students|items|time|published",
        "What to hold out; by default students. published uses the log's own folds, even across duplicate students.",
    )
    after: object = declare_option(None, "DATE", "Hold out the answers from this date on.")

    @model_validator(mode="after")
    def _validate_split_source(self) -> Self:
        if self.split and self.after is not None:
            raise UserError(f"Give {format_option('split')} or {format_option('after')}, not both.")
        return self


class SearchOptions(Options):
    """What a sweep searches, and what it optimizes."""

    space: SkipValidation[_PathLike | Mapping[str, Any]] = declare_option(
        "auto", "NAME|FILE", "The search space: a built-in name, a YAML file, or models such as dkt,sakt."
    )
    settings: SkipValidation[Mapping[str, Any]] = _SETTINGS_FIELD
    objective: Annotated[tuple[str, ...], BeforeValidator(_parse_objectives)] = declare_option(
        ("auc",), "auc,wrs", "One or two objectives: auc (the default) and, on simulated data, wrs or wmd."
    )
    seed: Annotated[int, _SEED] = declare_option(0, "S", "The random seed of the search and of every trial.")
    warm_start: SkipValidation[_PathLike | None] = declare_option(
        None, "RUN", "Initialize the search with the trials of this run."
    )


class BudgetOptions(Options):
    """When a sweep ends: at the first limit that it reaches."""

    trials: Annotated[int | None, _POSITIVE] = declare_option(
        None, "N", "The total number of trials; 24 if no limit is given."
    )
    time: Annotated[float | None, DURATION] = declare_option(None, "30m", "The time limit, such as 90s, 30m or 1h30m.")
    trials_per_model: Annotated[int | None, _POSITIVE] = declare_option(
        None, "N", "Run this many trials of each model, for a fair comparison."
    )

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        from raykt.search.budget import parse_budget

        parse_budget(self.trials, self.time, self.trials_per_model, 1)  # the number of families is not known yet
        return self


class RetryOptions(Options):
    """What a resumed sweep does with its failed trials."""

    retry_failed: bool = declare_option(False, None, "Run the failed trials again.")


class FinalistOptions(Options):
    """Which trials a confirmation cross-validates, and how often."""

    top: Annotated[int | None, _make_integer_validator(maximum=100)] = declare_option(
        None, "K", "The number of trials to confirm; by default 3, or 1 per model."
    )
    per_model: bool = declare_option(False, None, "Confirm the best trials of each model.")
    seeds: Annotated[int, _make_integer_validator(maximum=100)] = declare_option(
        1, "N", "The number of seeds to fit on each fold."
    )

    @property
    def trial_count(self) -> int:
        return self.top or (1 if self.per_model else 3)


class PlacementOptions(Options):
    """The resources of trials, and where their results are copied. A run stores these options for `resume`."""

    workers_per_trial: Annotated[int | None, _POSITIVE] = declare_option(
        None, "N", "Run each trial on N Ray Train workers."
    )
    gpus_per_trial: float | None = declare_option(
        None,
        "X",
        "Run at most 1/X trials on a GPU; 0 uses CPUs. By default each worker takes one GPU, and runs as many trials "
        "as suit it.",
    )
    concurrency: Annotated[int | None, _POSITIVE] = declare_option(
        None, "N", "The maximum number of concurrent trials; by default as many as fit."
    )
    epoch_limit: Annotated[float | None, DURATION] = declare_option(
        None, "30m", "Fail a trial if one epoch exceeds this duration."
    )
    storage: SkipValidation[_PathLike | None] = declare_option(
        None, "URI", "Mirror the run to this directory or URI, such as s3://bucket/runs."
    )
    track: str | None = declare_option(None, "mlflow", "Log the trials to MLflow.")


class ClusterOptions(Options):
    """What executes the trials of this call. A run does not store these options."""

    address: str | None = declare_option(None, "HOST:PORT", "Connect to this Ray cluster.")
    executor: Any = None  # an `Executor` in place of Ray, for tests and benchmarks; it has no flag


class ModelOptions(Options):
    """The model that `train` fits."""

    model: str | None = declare_option(None, "NAME", "The model; by default tally. raykt models lists them.")
    config: SkipValidation[_PathLike | None] = declare_option(
        None, "FILE", "Take the model and its settings from an export's config.yaml."
    )
    settings: SkipValidation[Mapping[str, Any]] = _SETTINGS_FIELD
    seed: Annotated[int | None, _SEED] = declare_option(None, "S", "The random seed; by default the config's, or 0.")
    threads: Annotated[int, _make_integer_validator(maximum=1024)] = declare_option(
        1, "N", "The number of CPU threads. More threads speed up wide models."
    )

    @model_validator(mode="after")
    def _validate_model_source(self) -> Self:
        if self.model and self.config:
            raise UserError(f"Give {format_option('model')} or {format_option('config')}, not both.")
        return self


class RefitOptions(Options):
    """Whether the exported model is also trained on the held-out answers."""

    refit: bool = declare_option(False, None, "After scoring the model, train it again on all answers.")


class TrialOptions(Options):
    """Which trials of a run `export` uses."""

    trial: Annotated[int | None, _make_integer_validator(minimum=0)] = declare_option(
        None, "N", "Export this trial instead of the best one."
    )
    ensemble: bool = declare_option(False, None, "Export a weighted ensemble of the best trials.")

    @model_validator(mode="after")
    def _validate_selection(self) -> Self:
        if self.ensemble and self.trial is not None:
            raise UserError(f"Give {format_option('trial')} or {format_option('ensemble')}, not both.")
        return self


class SimulationOptions(Options):
    """The size and the learning rates of a simulated log."""

    students: Annotated[int, _POSITIVE] = declare_option(20_000, "N", "The number of students.")
    items: Annotated[int, _POSITIVE] = declare_option(30, "N", "The number of items.")
    kc_count: Annotated[int, _POSITIVE] = declare_option(10, "N", "The number of knowledge components.")
    steps: Annotated[int, _POSITIVE] = declare_option(50, "N", "The number of answers per student.")
    gain_wrong: float = declare_option(0.16, "X", "The learning gain of an incorrect answer.")
    gain_right: float = declare_option(0.32, "X", "The learning gain of a correct answer.")
    forgetting: float = declare_option(0.004, "X", "The decay rate per step.")
    seed: Annotated[int, _SEED] = declare_option(0, "S", "The random seed.")


@dataclass(frozen=True)
class CommandOptions:
    """The option groups of one command. Each field of a subclass is an `Options` group."""

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Parse each keyword argument into the group that declares it.

        Raises:
            TypeError: If no group declares a keyword.
            UserError: If a value is invalid.
        """
        validate_keywords(keywords, get_option_fields(cls))
        groups = {}
        for name, group in cls.get_groups().items():
            groups[name] = group(**{key: value for key, value in keywords.items() if key in group.model_fields})
        return cls(**groups)

    @classmethod
    def get_groups(cls) -> dict[str, type[Options]]:
        """Return each group's class, by field name."""
        return {field.name: cast(type[Options], field.type) for field in fields(cls)}

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that were given, as keyword arguments for `from_keywords`."""
        return {key: value for name in self.get_groups() for key, value in getattr(self, name).to_keywords().items()}


@dataclass(frozen=True)
class SubmitOptions(CommandOptions):
    """The options of `raykt submit`."""

    split: SplitOptions
    search: SearchOptions
    budget: BudgetOptions
    read: ReadOptions
    placement: PlacementOptions


@dataclass(frozen=True)
class SweepOptions(SubmitOptions):
    """The options of `raykt sweep`."""

    cluster: ClusterOptions


@dataclass(frozen=True)
class JobResumeOptions(CommandOptions):
    """The options of `raykt job resume`."""

    budget: BudgetOptions
    retry: RetryOptions
    placement: PlacementOptions


@dataclass(frozen=True)
class ResumeOptions(JobResumeOptions):
    """The options of `raykt resume`."""

    cluster: ClusterOptions


@dataclass(frozen=True)
class JobConfirmOptions(CommandOptions):
    """The options of `raykt job confirm`."""

    finalists: FinalistOptions
    placement: PlacementOptions


@dataclass(frozen=True)
class ConfirmOptions(JobConfirmOptions):
    """The options of `raykt confirm`."""

    cluster: ClusterOptions


@dataclass(frozen=True)
class TrainOptions(CommandOptions):
    """The options of `raykt train`."""

    model: ModelOptions
    refit: RefitOptions
    split: SplitOptions
    read: ReadOptions


@dataclass(frozen=True)
class ExportOptions(CommandOptions):
    """The options of `raykt export`."""

    trials: TrialOptions
    refit: RefitOptions


JOB_OPTIONS: dict[str, type[CommandOptions]] = {
    "follow": CommandOptions,
    "stop": CommandOptions,
    "resume": JobResumeOptions,
    "confirm": JobConfirmOptions,
}
type OptionsClass = type[Options] | type[CommandOptions]


def get_option_fields(options_class: OptionsClass) -> dict[str, FieldInfo]:
    """Return the fields of a group, or of all groups of a command, by keyword."""
    groups = [options_class] if issubclass(options_class, Options) else options_class.get_groups().values()
    return {name: field for group in groups for name, field in group.model_fields.items()}


def document_options[F: Callable[..., Any]](options_class: OptionsClass) -> Callable[[F], F]:
    """Return a decorator that lists the options in a function's docstring, and in place of `**keywords`.

    This is what `help` and `inspect.signature` show. The function still parses the keywords itself.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())[:-1]
        lines = [inspect.getdoc(function) or "", "", "Keyword Args:"]
        for name, field in get_option_fields(options_class).items():
            default = field.get_default(call_default_factory=True)
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
            if field.description:
                lines.append(f"    {name}: {field.description.removesuffix(' Repeatable.')}")
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate
