"""`ReadOptions`: what the user states about a log, where its columns do not determine it."""

import codecs
import math
from typing import Literal

from pydantic import ValidationInfo, field_validator

from raykt.errors import UserError, format_option, make_unknown_name_error, validate_integer
from raykt.system.options import Options, declare_option

ROLES = (
    *("student", "item", "skill", "correct", "time", "elapsed", "text", "bundle"),
    "end",  # when the answer was submitted
    "order",  # a sort key
    "id",  # identifies the answer
    "response",  # the student's choice, which is compared with `key`
    "key",  # the correct choice
    "fold",
)
ROW_ORDERS: dict[str, Literal["ascending", "descending"]] = {"oldest-first": "ascending", "newest-first": "descending"}
_CHOICES = {"date_order": ("dmy", "mdy"), "row_order": tuple(ROW_ORDERS)}


class ReadOptions(Options):
    """The options of every function and command that reads a log.

    Raises:
        UserError: A value is invalid.
    """

    columns: dict[str, str] = declare_option(
        {}, "ROLE=NAME", "The column for a role, such as correct=outcome. An empty name disables the role. Repeatable."
    )
    items: object = declare_option(None, "FILE", "A table of skills, text or answer keys by item.")
    encoding: str | None = declare_option(None, "NAME", "The text encoding, such as cp1252 or utf-16. Default: UTF-8.")
    threshold: float | None = declare_option(None, "SCORE", "The lowest score that counts as correct.")
    date_order: str | None = declare_option(None, "dmy|mdy", "The order of day and month in dates such as 03/04/24.")
    skill_separator: str | None = declare_option(None, "TEXT", "The separator between skills. Default: ; or |.")
    row_order: str | None = declare_option(
        None, "|".join(ROW_ORDERS), "The order of the rows that timestamps do not order."
    )
    keep_repeats: bool = declare_option(False, None, "Treat rows that look like copies as separate answers.")
    sample_students: int | None = declare_option(None, "N", "Read only this many students.")

    @property
    def codec(self) -> str:
        """The canonical name of `encoding`."""
        return codecs.lookup(self.encoding or "utf-8").name

    @field_validator("columns")
    @classmethod
    def _validate_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        for role in columns:
            if role not in ROLES:
                raise make_unknown_name_error("column role", role, ROLES)
        return columns

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")  # unlike `codecs.lookup`, this rejects binary codecs such as base64
        except LookupError:
            raise UserError(f'There is no encoding "{encoding}". Try cp1252, latin-1 or utf-16.') from None
        return encoding

    @field_validator("threshold")
    @classmethod
    def _validate_threshold(cls, threshold: float | None) -> float | None:
        if threshold is not None and not math.isfinite(threshold):
            raise UserError(f"{format_option('threshold')} must be a finite number, got {threshold}.")
        return threshold

    @field_validator(*_CHOICES)
    @classmethod
    def _validate_choice(cls, value: str | None, info: ValidationInfo) -> str | None:
        name = str(info.field_name)
        if value not in (None, *_CHOICES[name]):
            raise make_unknown_name_error(name.replace("_", " "), value, _CHOICES[name])
        return value

    @field_validator("sample_students", mode="before")
    @classmethod
    def _validate_sample_students(cls, count: object) -> object:
        if count is not None:
            validate_integer(format_option("sample_students"), count)
        return count
