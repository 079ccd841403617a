"""The description of a model that `raykt.models()` returns."""

from typing import Literal, NotRequired, TypedDict, get_args, get_origin

from pydantic.fields import FieldInfo

from raykt.models.base import Model, SearchRanges


class SettingDescription(TypedDict):
    default: object  # None for a required setting
    description: str
    choices: NotRequired[list[object]]  # only for a setting of a Literal type


class ModelDescription(TypedDict):
    description: str
    needs: list[str]
    uses: list[str]
    settings: dict[str, SettingDescription]
    ranges: SearchRanges


def describe_model(model: type[Model]) -> ModelDescription:
    return ModelDescription(
        description=(model.__doc__ or "").strip().partition("\n")[0],
        needs=list(model.needs),
        uses=list(model.uses),
        settings={key: _describe_setting(field) for key, field in model.Settings.model_fields.items()},
        ranges=model.ranges,
    )


def _describe_setting(field: FieldInfo) -> SettingDescription:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    description = SettingDescription(default=default, description=field.description or "")
    if get_origin(field.annotation) is Literal:
        description["choices"] = list(get_args(field.annotation))
    return description
