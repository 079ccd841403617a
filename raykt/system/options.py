"""The base class of option groups. A field is both a keyword argument in Python and a flag in the CLI."""

from collections.abc import Container, Iterable
from typing import Any, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from raykt.errors import UserError, format_option, truncate_text


def declare_option(default: object, metavar: str | None, help_text: str) -> Any:
    """Return a pydantic field from which the CLI generates a flag.

    Args:
        default: The value if the option is not given.
        metavar: The value's placeholder in `--help`, or None for a switch.
        help_text: The description in `--help`.
    """
    return Field(default, description=help_text, json_schema_extra={"metavar": metavar})


def get_metavar(field: FieldInfo) -> str | None:
    """Return the `metavar` with which `declare_option` created a field."""
    return cast(dict[str, str | None], field.json_schema_extra)["metavar"]


class Options(BaseModel):
    """An immutable group of options, validated on construction. None stands for an option's default.

    Raises:
        TypeError: If a keyword is not a field.
        UserError: If a value has the wrong type, or a validator raises UserError.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True, protected_namespaces=())

    def __init__(self, /, **keywords: Any) -> None:
        validate_keywords(keywords, type(self).model_fields)
        try:
            super().__init__(**{name: value for name, value in keywords.items() if value is not None})
        except ValidationError as error:
            raise _convert_validation_error(error) from None

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that were given, as keyword arguments that construct an equal group."""
        return {name: value for name, value in self if name in self.model_fields_set}


def validate_keywords(keywords: Iterable[str], known_names: Container[str]) -> None:
    """Raise TypeError for a keyword that is not in `known_names`, as Python does for a function."""
    for name in keywords:
        if name not in known_names:
            raise TypeError(f"unexpected keyword argument {name!r}")


def _convert_validation_error(error: ValidationError) -> UserError:
    details = error.errors()[0]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, UserError):
        return cause
    option = format_option(str(details["loc"][0])) if details["loc"] else "An option"
    return UserError(f"{option} is invalid. {details['msg']}, got {truncate_text(repr(details['input']))}.")
