"""A model class, its complete settings and a seed: everything needed to reproduce a training run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pydantic

from raykt.errors import UserError, format_option, make_unknown_name_error, truncate_text, validate_integer
from raykt.features.profile import Profile
from raykt.models.base import Model, Settings, SettingValues


@dataclass(frozen=True)
class Config:
    model: type[Model]
    settings: Settings  # an instance of `model.Settings`
    seed: int

    @classmethod
    def from_dict(cls, model: type[Model], values: Mapping[str, Any]) -> Self:
        """Parse the result of `to_dict`."""
        settings = {key: value for key, value in values.items() if key not in ("model", "seed")}
        return cls(model, model.Settings(**settings), values["seed"])

    def to_dict(self) -> SettingValues:
        """Return `model`, `seed` and every setting as JSON values, in one flat dictionary."""
        return {"model": self.model.name, "seed": self.seed, **self.settings.model_dump(mode="json")}


def validate_setting(model: type[Model], key: str, value: object) -> Any:
    """Return `value` converted to the type of the setting `key`. Strings such as "1e-3" and "true" are parsed.

    Raises:
        UserError: If `model` has no such setting, or `value` violates its type or constraints.
    """
    field = model.Settings.model_fields.get(key)
    if field is None:
        raise make_unknown_name_error(f"{model.name} setting", key, model.Settings.model_fields)
    if isinstance(value, bool) and field.annotation in (int, float):
        raise UserError(f"{key}={value} is invalid for {model.name}: it should be a number.")
    adapter = pydantic.TypeAdapter(field.rebuild_annotation(), config=pydantic.ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python(value)
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
        raise UserError(f"{key}={truncate_text(value)} is invalid for {model.name}: {reason}.") from None


def find_missing_inputs(model: type[Model], profile: Profile) -> list[str]:
    """Return the roles of `model.needs` that the log lacks."""
    return [role for role in model.needs if role not in profile.inputs]


def get_defaults(model: type[Model], given: Mapping[str, object], profile: Profile) -> SettingValues:
    """Return `given`, and the default on `profile` of every other setting that has one. Nothing is validated."""
    fields = model.Settings.model_fields
    defaults = {
        key: field.get_default(call_default_factory=True) for key, field in fields.items() if not field.is_required()
    }
    return defaults | model.for_data(dict(given), profile)


def build_config(model: type[Model], given: Mapping[str, object], seed: int, profile: Profile) -> Config:
    """Validate the chosen settings, and complete them with the model's defaults for this log.

    Args:
        model: The model's class.
        given: The settings that the user or the sampler chose.
        seed: The training seed.
        profile: The sizes of the training log.

    Raises:
        UserError: If a setting or `seed` is invalid, or the log lacks an input that the model needs.
    """
    missing_roles = find_missing_inputs(model, profile)
    if missing_roles:
        raise _make_missing_input_error(model.name, missing_roles[0])
    validate_integer(format_option("seed"), seed, minimum=0)
    values = model.for_data({key: validate_setting(model, key, value) for key, value in given.items()}, profile)
    try:
        settings = model.Settings(**values)
    except pydantic.ValidationError as error:
        details = error.errors()[0]
        reason = " ".join([*map(str, details["loc"]), details["msg"].removeprefix("Value error, ")])
        raise UserError(f"The settings are invalid for {model.name}: {reason}.") from None
    if settings.get_text_encoders() and "text" not in profile.inputs:
        raise _make_missing_input_error(f"{model.name} with an encoder", "text")
    return Config(model, settings, int(seed))


def _make_missing_input_error(subject: str, role: str) -> UserError:
    message = f"{subject} needs a log with {role}. Name that column with {format_option('columns', {role: 'NAME'})}"
    if role in ("skill", "text"):
        message += f", or pass {format_option('items', 'FILE')}"
    return UserError(message)


def get_input_notes(model: type[Model], profile: Profile) -> list[str]:
    """Return a note for the user if `model` uses time inputs that the log lacks."""
    missing_roles = [role for role in ("time", "elapsed") if role in model.uses and role not in profile.inputs]
    return [f"{model.name} runs without {' and '.join(missing_roles)}, which the log lacks."] if missing_roles else []
