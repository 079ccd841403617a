"""One searched setting: a range or a list of choices, optionally conditional on other settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from raykt.errors import UserError, make_unknown_name_error
from raykt.models.base import Model
from raykt.models.config import validate_setting

type Distribution = CategoricalDistribution | FloatDistribution | IntDistribution
type Choice = str | int | float | None

_KEYS = ("low", "high", "log", "choices", "when")


@dataclass(frozen=True)
class Dimension:
    distribution: Distribution
    when: dict[str, list[Choice]]  # it is searched only if each of these settings has one of its listed values

    @classmethod
    def parse(cls, model: type[Model], key: str, entry: Sequence[object] | Mapping[str, object]) -> Self:
        """Parse the entry of setting `key` in a space file.

        Args:
            model: The model whose settings validate the values.
            key: The setting's name.
            entry: A list of choices, or a mapping with `choices` or with `low`, `high` and `log`, and perhaps `when`.

        Raises:
            UserError: `entry` is malformed, or has a value that the setting does not accept.
        """
        fields: dict[str, object] = dict(entry) if isinstance(entry, Mapping) else {"choices": entry}
        for name in fields:
            if name not in _KEYS:
                raise make_unknown_name_error(f"key of a range ({key})", name, _KEYS)
        conditions = fields.pop("when", {})
        if not isinstance(conditions, Mapping):
            raise UserError(f'"when" of {key} must map settings to their values, such as when: {{head: [sum]}}')
        when = {name: _parse_choices(model, name, values) for name, values in conditions.items()}
        if set(fields) == {"choices"}:
            return cls(CategoricalDistribution(_parse_choices(model, key, fields["choices"])), when)
        if set(fields) - {"log"} != {"low", "high"}:
            raise UserError(f"{key} needs either choices, or both low and high.")
        low = validate_setting(model, key, fields["low"])
        high = validate_setting(model, key, fields["high"])
        log = fields.get("log", False)
        if type(low) not in (int, float):
            raise UserError(f"{key} is not numeric, so it has no range. Give a list of choices.")
        if low > high:
            raise UserError(f"{key} has low={low} above high={high}. Swap them.")
        if not isinstance(log, bool) or (log and low <= 0):
            raise UserError(f'"log" of {key} must be true or false, and true needs a low above 0.')
        distribution_class = IntDistribution if isinstance(low, int) else FloatDistribution
        return cls(distribution_class(low, high, log=log), when)

    def to_json(self) -> dict[str, object]:
        distribution = self.distribution
        if isinstance(distribution, CategoricalDistribution):
            return {"choices": distribution.choices, "when": self.when}
        return {"low": distribution.low, "high": distribution.high, "log": distribution.log, "when": self.when}

    def is_active(self, settings: Mapping[str, object]) -> bool:
        """Return whether `settings` meet every condition."""
        return all(settings.get(key) in values for key, values in self.when.items())

    def get_boundary_values(self) -> list[Choice]:
        """Return every choice, or both ends of the range."""
        if isinstance(self.distribution, CategoricalDistribution):
            return list(self.distribution.choices)
        return [self.distribution.low, self.distribution.high]

    def get_nearest_value(self, value: Any) -> Choice:
        """Return `value` clipped to the range, or the nearest choice. Without a distance, that is the first one."""
        if not isinstance(self.distribution, CategoricalDistribution):
            return min(max(value, self.distribution.low), self.distribution.high)
        choices = self.distribution.choices
        if all(isinstance(number, Real) for number in [value, *choices]):
            return min(choices, key=lambda choice: abs(choice - value))
        return value if value in choices else choices[0]


def _parse_choices(model: type[Model], key: str, entry: object) -> list[Choice]:
    values = [validate_setting(model, key, value) for value in (entry if isinstance(entry, list | tuple) else [entry])]
    if not values or not all(isinstance(value, str | int | float | None) for value in values):
        raise UserError(f"{key} needs at least one choice, and each must be a number, a string, true or false.")
    return list(dict.fromkeys(values))
