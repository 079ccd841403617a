"""The search space: families of trials, each one model with its fixed settings and its dimensions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Self

from raykt.errors import UserError, format_option, make_unknown_name_error, truncate_text
from raykt.features.profile import Profile
from raykt.features.vocabulary import INPUT_ROLES
from raykt.models import registry
from raykt.models.base import Model
from raykt.models.config import build_config, find_missing_inputs, get_defaults, get_input_notes, validate_setting
from raykt.runs.manifest import SpaceJson
from raykt.search.dimension import Choice, Dimension
from raykt.system.storage import PathLike
from raykt.system.yaml_file import read_mapping

_TOP_LEVEL_KEYS = ("share", "models")
_SHARES = ("equal", "adaptive")


def _locate_built_in_spaces() -> Traversable:
    """Return the directory of the built-in spaces: package data in a wheel, and the package's sibling in a checkout."""
    package = resources.files("raykt")
    package_data = package / "search_spaces"
    return package_data if package_data.is_dir() else Path(str(package)).with_name("search_spaces")


BUILT_IN_SPACES = _locate_built_in_spaces()


def list_built_in_spaces() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in BUILT_IN_SPACES.iterdir() if file.name.endswith(".yaml"))


@dataclass(frozen=True)
class Family:
    """One entry under `models` in a space file.

    Attributes:
        name: The entry's key.
        model: The model that its trials train.
        fixed: The settings that every trial has.
        dimensions: The searched settings. Each follows those that its condition refers to.
        needs: The input roles that the log must have. "time or elapsed" needs either.
        optional: Whether the family is excluded, instead of raising an error, if its text encoders cannot run.
    """

    name: str
    model: type[Model]
    fixed: dict[str, object]
    dimensions: dict[str, Dimension]
    needs: tuple[str, ...] = ()
    optional: bool = False

    @classmethod
    def parse(cls, name: str, entry: object) -> Self:
        """Parse the `entry` of family `name`. An empty one searches the model's default ranges.

        Raises:
            UserError: `name` or `entry` is invalid.
        """
        if not isinstance(entry, Mapping | None):
            raise UserError(f'{name} must be empty, or contain lines of the form "setting: value".')
        if not re.fullmatch(r"[\w-]{1,40}", name):
            raise UserError(f'A family name has 1 to 40 letters, digits, "_" or "-", got "{truncate_text(name)}".')
        fields = dict(entry or {})
        model = registry.get_model_class(str(fields.pop("model", name)))
        needs = _parse_needs(fields.pop("needs", []))
        optional = bool(fields.pop("optional", False))
        if fields.pop("default_ranges", not fields):
            fields = model.ranges | fields
        searched = {key: value for key, value in fields.items() if isinstance(value, list | tuple | Mapping)}
        fixed = {key: validate_setting(model, key, value) for key, value in fields.items() if key not in searched}
        dimensions = {key: Dimension.parse(model, key, value) for key, value in searched.items()}
        return cls(name, model, fixed, _sort_by_conditions(dimensions), needs, optional)

    def to_json(self) -> dict[str, object]:
        dimensions = {key: dimension.to_json() for key, dimension in self.dimensions.items()}
        return {"model": self.model.name, "default_ranges": False, **self.fixed, **dimensions}

    def pin_settings(self, settings: Mapping[str, object]) -> Self:
        """Return a copy in which those of `settings` that the model has are fixed."""
        pinned = {
            key: validate_setting(self.model, key, value)
            for key, value in settings.items()
            if key in self.model.Settings.model_fields
        }
        dimensions = {key: dimension for key, dimension in self.dimensions.items() if key not in pinned}
        return replace(self, fixed=self.fixed | pinned, dimensions=dimensions)

    def get_exclusion_reason(self, profile: Profile) -> str:
        """Return why the family cannot run on the log that has `profile`, or "" if it can."""
        unmet_needs = [need for need in self.needs if set(need.split(" or ")).isdisjoint(profile.inputs)]
        missing_inputs = dict.fromkeys(find_missing_inputs(self.model, profile) + unmet_needs)
        if missing_inputs:
            return f"the log lacks {' and '.join(missing_inputs)}."
        if self.optional:
            try:
                self.validate_encoders(profile)
            except UserError as error:
                return str(error).replace("\n", " ")
        return ""

    def get_default_settings(self, profile: Profile) -> dict[str, object]:
        """Return the fixed settings, and the model's defaults for all the others."""
        return get_defaults(self.model, self.fixed, profile)

    def get_initial_value(self, key: str, preferred: Mapping[str, object]) -> Choice:
        """Return the value of dimension `key` that is nearest to `preferred[key]`, or else its first value."""
        dimension = self.dimensions[key]
        return dimension.get_nearest_value(preferred.get(key, dimension.get_boundary_values()[0]))

    def get_pinned_keys(self) -> set[str]:
        """Return the settings that the space fixes, or searches in a range other than the model's default."""
        default_dimensions = Family.parse(self.name, {"model": self.model.name}).dimensions
        custom_keys = {key for key, dimension in self.dimensions.items() if dimension != default_dimensions.get(key)}
        return self.fixed.keys() | custom_keys

    def list_variations(self, profile: Profile) -> list[dict[str, object]]:
        """Return valid settings that together cover every choice and both ends of every range.

        Raises:
            UserError: None of them is valid.
        """
        defaults = self.get_default_settings(profile)
        baseline = self.fixed | {key: self.get_initial_value(key, defaults) for key in self.dimensions}
        candidates = [baseline]
        for key, dimension in self.dimensions.items():
            conditions = {name: values[0] for name, values in dimension.when.items() if name in self.dimensions}
            variations = ({**baseline, **conditions, key: value} for value in dimension.get_boundary_values())
            candidates += [settings for settings in variations if settings != baseline]
        valid_settings = []
        errors = []
        for settings in candidates:
            self.model.for_data(settings, profile)  # raises for what no other setting can fix, such as a missing file
            try:
                build_config(self.model, settings, 0, profile)
            except UserError as error:
                errors.append(error)
            else:
                valid_settings.append(settings)
        if not valid_settings:
            raise errors[0]
        return valid_settings

    def validate_encoders(self, profile: Profile) -> None:
        """Download the pretrained models of the family's text encoders, unless they are cached.

        Raises:
            UserError: A library or a pretrained model is unavailable.
        """
        configs = (build_config(self.model, settings, 0, profile) for settings in self.list_variations(profile))
        for encoder in dict.fromkeys(encoder for config in configs for encoder in config.settings.get_text_encoders()):
            encoder.validate_environment()


def _parse_needs(entry: object) -> tuple[str, ...]:
    needs = tuple(map(str, entry if isinstance(entry, list) else [entry]))
    for need in needs:
        for role in need.split(" or "):
            if role not in INPUT_ROLES:
                raise make_unknown_name_error("input", role, INPUT_ROLES)
    return needs


def _sort_by_conditions(dimensions: dict[str, Dimension]) -> dict[str, Dimension]:
    """Sort `dimensions` topologically. Each level keeps the order of the file, on which the sampled values depend."""
    sorter = TopologicalSorter({key: dimension.when.keys() & dimensions for key, dimension in dimensions.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " and ".join(key for key in dimensions if key in error.args[1])
        raise UserError(f'The conditions of {cycle} form a cycle. Remove a "when".') from None
    ordered: dict[str, Dimension] = {}
    while sorter.is_active():
        level = sorter.get_ready()
        ordered |= {key: dimension for key, dimension in dimensions.items() if key in level}
        sorter.done(*level)
    return ordered


@dataclass(frozen=True)
class Space:
    """The families of a sweep, by name. `share` is how they divide the budget: "equal" or "adaptive"."""

    families: dict[str, Family]
    share: str = "equal"

    @classmethod
    def parse(cls, content: Mapping[str, Any]) -> Self:
        """Parse the content of a space file, or the space in a run's manifest.

        Raises:
            UserError: `content` is invalid.
        """
        for key in content:
            if key not in _TOP_LEVEL_KEYS:
                error = make_unknown_name_error("top-level key", key, _TOP_LEVEL_KEYS)
                raise UserError(f"{error} Settings belong under a model.")
        share = content.get("share", "equal")
        if share not in _SHARES:
            raise make_unknown_name_error("share", share, _SHARES)
        entries = content.get("models")
        if isinstance(entries, list | tuple):
            entries = dict.fromkeys(map(str, entries))
        if not entries or not isinstance(entries, Mapping):
            raise UserError('A space needs "models:", with one entry per model under it.')
        return cls({str(name): Family.parse(str(name), entry) for name, entry in entries.items()}, share)

    @classmethod
    def load(cls, space: PathLike | Mapping[str, Any], user_models: Iterable[type[Model]] = ()) -> Self:
        """Resolve the `space` option.

        Args:
            space: A mapping, a YAML file, the name of a built-in space, or comma-separated model names.
            user_models: User-defined models, with which the space "auto" starts.

        Raises:
            UserError: `space` is unknown or invalid.
        """
        if isinstance(space, Mapping):
            return cls.parse(space)
        name = str(space)
        built_in_names = list_built_in_spaces()
        if name in built_in_names:
            with resources.as_file(BUILT_IN_SPACES / f"{name}.yaml") as path:
                content = read_mapping(path)
        elif Path(name).suffix or Path(name).is_file():
            content = read_mapping(name)
        else:
            model_names = [part.strip() for part in name.split(",")]
            known_models = registry.list_models()
            for model_name in model_names:
                if model_name not in known_models:
                    raise make_unknown_name_error("space or model", model_name, {*built_in_names, *known_models})
            return cls.parse({"models": model_names})
        if name == "auto":
            content["models"] = dict.fromkeys(model.name for model in user_models) | content["models"]
        try:
            return cls.parse(content)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None

    def to_json(self) -> SpaceJson:
        return {"share": self.share, "models": {name: family.to_json() for name, family in self.families.items()}}

    def get_model_classes(self) -> dict[str, type[Model]]:
        """Return the families' models, by model name."""
        return {family.model.name: family.model for family in self.families.values()}

    def pin_settings(self, settings: Mapping[str, object]) -> Self:
        """Return a copy in which each of `settings` is fixed in every model that has it.

        Raises:
            UserError: No model has one of `settings`, or its value is invalid.
        """
        known_keys = {key for model in self.get_model_classes().values() for key in model.Settings.model_fields}
        for key in settings:
            if key in known_keys:
                continue
            if key in ("model", "seed"):
                option = format_option("space" if key == "model" else "seed")
                raise UserError(f"A sweep takes its {key} from {option}, not {format_option('settings')}.")
            raise make_unknown_name_error("setting", key, known_keys)
        return replace(self, families={name: family.pin_settings(settings) for name, family in self.families.items()})

    def filter_families(self, profile: Profile) -> tuple[Self, list[str]]:
        """Exclude the families that cannot run on the log that has `profile`.

        Returns:
            The remaining space, and notes for the user on the exclusions and on the remaining models' inputs.

        Raises:
            UserError: No family remains.
        """
        families = {}
        names_by_reason = defaultdict(list)
        for name, family in self.families.items():
            if reason := family.get_exclusion_reason(profile):
                names_by_reason[reason].append(name)
            else:
                families[name] = family
        notes = [
            f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} excluded: {reason}"
            for reason, names in names_by_reason.items()
        ]
        if not families:
            raise UserError(
                f"{notes[0]}\nName that column with {format_option('columns')}, "
                f"or choose another {format_option('space')}."
            )
        space = replace(self, families=families)
        for model in space.get_model_classes().values():
            notes += get_input_notes(model, profile)
        return space, notes
