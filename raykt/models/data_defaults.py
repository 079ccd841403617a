"""The `data_defaults` block of a config.yaml, which adapts the config to a log of another size."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import pydantic
from pydantic_core import to_jsonable_python

from raykt.errors import UserError, truncate_text
from raykt.features.profile import Profile
from raykt.models.base import Model, SettingValues
from raykt.models.config import get_defaults, validate_setting

DATA_DEFAULTS_KEY = "data_defaults"
_SIZE_FIELDS = ("answers", "students", "items", "skills")


class AdaptiveSetting(pydantic.BaseModel):
    """A setting's exported `value`, and its `default` on the log that the model was trained on."""

    value: pydantic.JsonValue
    default: pydantic.JsonValue

    def adapt(self, new_default: Any) -> Any:
        """Return the value for a log on which the default is `new_default`.

        A default is replaced. A tuned float scales with the default, but stays between `value` and `new_default`, both
        of which are valid. Any other tuned value is kept.
        """
        if self.value == self.default:
            return new_default
        if not (isinstance(self.value, float) and isinstance(self.default, float) and self.default):
            return self.value
        lower, upper = sorted((self.value, new_default))
        return min(max(self.value * (new_default / self.default), lower), upper)


class DataDefaults(pydantic.BaseModel):
    """The size of a config's training set, and the settings that depend on it and that the user did not choose."""

    model_config = pydantic.ConfigDict(extra="forbid")

    training_size: dict[str, int] = {}
    settings: dict[str, AdaptiveSetting] = {}

    @classmethod
    def parse(cls, block: object) -> Self:
        """Validate the block of a config file; None, as in format 1, adapts nothing.

        Raises:
            UserError: If `block` is malformed.
        """
        try:
            return cls.model_validate({} if block is None else block)
        except pydantic.ValidationError as error:
            location = ".".join(map(str, (DATA_DEFAULTS_KEY, *error.errors()[0]["loc"])))
            raise UserError(
                f"The config's {truncate_text(location)} is invalid. Restore {DATA_DEFAULTS_KEY}, or delete it."
            ) from None

    @classmethod
    def from_settings(
        cls, model: type[Model], settings: Mapping[str, Any], pinned_keys: Collection[str], profile: Profile
    ) -> Self:
        """Record the data-dependent settings of a trained model.

        Args:
            model: The model's class.
            settings: All of its settings.
            pinned_keys: The settings that the user chose, which never adapt.
            profile: The training set for which the settings were derived or tuned.
        """
        pinned_settings = {key: value for key, value in settings.items() if key in pinned_keys}
        adaptive_keys = [key for key in model.for_data(pinned_settings, profile) if key not in pinned_keys]
        defaults = _get_defaults(model, settings, adaptive_keys, profile)
        return cls(
            training_size=_get_training_size(profile),
            settings={key: AdaptiveSetting(value=settings[key], default=defaults[key]) for key in adaptive_keys},
        )

    def get_adaptive_keys(self, settings: Mapping[str, object]) -> list[str]:
        """Return the recorded settings that the user has not edited in `settings`."""
        return [key for key, setting in self.settings.items() if key in settings and settings[key] == setting.value]

    def compute_changes(
        self, model: type[Model], settings: Mapping[str, object], adaptive_keys: Collection[str], profile: Profile
    ) -> SettingValues:
        """Return the new value of each of `adaptive_keys` that changes on `profile`; none on the recorded log."""
        if not adaptive_keys or self.training_size == _get_training_size(profile):
            return {}
        defaults = _get_defaults(model, settings, adaptive_keys, profile)
        values = {key: self.settings[key].adapt(defaults[key]) for key in adaptive_keys}
        return {key: value for key, value in values.items() if value != settings[key]}


def _get_training_size(profile: Profile) -> dict[str, int]:
    return {name: int(getattr(profile, name)) for name in _SIZE_FIELDS}


def _get_defaults(
    model: type[Model], settings: Mapping[str, object], keys: Collection[str], profile: Profile
) -> SettingValues:
    """Return the JSON values that `keys` take on `profile` when only the other `settings` are given."""
    defaults = get_defaults(model, {key: value for key, value in settings.items() if key not in keys}, profile)
    return {key: to_jsonable_python(validate_setting(model, key, defaults.get(key, settings[key]))) for key in keys}
