"""Looks up models by name: the built-in ones, those of installed packages, and those in a user's files."""

import hashlib
import importlib
import inspect
import os
import pkgutil
import re
import sys
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from raykt.errors import UserError, format_exception, make_unknown_name_error
from raykt.models.base import Model
from raykt.system.storage import PathLike

ModelFiles = PathLike | Iterable[PathLike] | None
_FAMILIES_PACKAGE = "raykt.models.families"
_ENTRY_POINT_GROUP = "raykt.models"
_MODELS: dict[str, type[Model]] = {}  # those added by `register`


@dataclass(frozen=True)
class ModelSource:
    """The source code of a user's model, and the path that it was loaded from, if any."""

    code: bytes
    file: str | None = None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.code.replace(b"\r\n", b"\n")).hexdigest()


def register[M: type[Model]](name: str) -> Callable[[M], M]:
    """Return a class decorator that registers a user's model. It replaces any earlier user model of that name.

    Args:
        name: The model's name in spaces and configs: a lowercase letter, then lowercase letters, digits or underscores.

    Raises:
        UserError: From the decorator, if `name` is malformed or belongs to a built-in model.
    """

    def register_model(model: M) -> M:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise UserError(
                f'"{name}" is not a valid model name. Start with a letter, and use lowercase letters, digits and '
                "underscores."
            )
        if name in get_built_in_models():
            raise UserError(f'"{name}" is the name of a built-in model. Register yours under another name.')
        model.name = name
        _MODELS[name] = model
        return model

    return register_model


def is_built_in(model: type[Model]) -> bool:
    return model.__module__.startswith(f"{_FAMILIES_PACKAGE}.")


def get_built_in_models() -> dict[str, type[Model]]:
    """Return, sorted by name, the `Model` subclasses in `raykt.models.families` that declare a `name`."""
    models = {}
    for family in pkgutil.iter_modules(importlib.import_module(_FAMILIES_PACKAGE).__path__):
        for member in vars(importlib.import_module(f"{_FAMILIES_PACKAGE}.{family.name}")).values():
            if isinstance(member, type) and issubclass(member, Model) and "name" in vars(member):
                models[member.name] = member
    return dict(sorted(models.items()))


def list_installed_models() -> set[str]:
    """Return the names that packages declare as entry points, without running their code."""
    return entry_points(group=_ENTRY_POINT_GROUP).names


def list_models() -> list[str]:
    return sorted({*get_built_in_models(), *_MODELS, *list_installed_models()})


def get_model_class(name: str) -> type[Model]:
    """Return the model `name`, loading its entry point if necessary.

    Raises:
        UserError: If there is no such model, or its entry point does not register it.
    """
    models = get_built_in_models() | _MODELS
    if name in models:
        return models[name]
    if name not in list_installed_models():
        raise make_unknown_name_error("model", name, list_models())
    entry_points(group=_ENTRY_POINT_GROUP)[name].load()
    if name not in _MODELS:
        raise UserError(f'The entry point "{name}" registers no model of that name. Use @register("{name}").')
    return _MODELS[name]


def list_files(model_files: ModelFiles) -> list[PathLike]:
    """Return a `model_files` argument as a list of paths."""
    return [model_files] if isinstance(model_files, str | os.PathLike) else list(model_files or ())


def load_files(model_files: ModelFiles) -> list[type[Model]]:
    """Run `model_files`, and return the models that they register.

    Raises:
        UserError: If a file does not exist, raises or registers no model.
    """
    return [model for file in list_files(model_files) for model in _load_file(str(file))]


def _load_file(file: str) -> list[type[Model]]:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"There is no model file {file}. Check the path.")
    return load_source(ModelSource(path.read_bytes(), str(path)))


def load_source(source: ModelSource) -> list[type[Model]]:
    """Run `source.code` as the module at `source.file`, and return the models that it registers.

    Raises:
        UserError: If the code raises or registers no model.
    """
    file = str(source.file)
    module = types.ModuleType(f"raykt_user_{source.sha256[:16]}")
    module.__file__ = file
    module.__dict__["__source__"] = source
    sys.modules[module.__name__] = module
    try:
        exec(compile(source.code, file, "exec"), module.__dict__)  # not imported: a cached .pyc could hide an edit
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{file} cannot be loaded: {format_exception(error, file)}") from error
    models = [model for model in _MODELS.values() if model.__module__ == module.__name__]
    if not models:
        raise UserError(f'{file} registers no model. Decorate its class with @register("my_model").')
    return models


def get_model_source(model: type[Model]) -> ModelSource:
    """Return the code whose hash identifies a user's `model`."""
    module = sys.modules[model.__module__]
    if hasattr(module, "__source__"):
        return module.__source__
    file = getattr(module, "__file__", None)
    if file and module.__name__ != "__main__":
        return ModelSource(Path(file).read_bytes())
    # In a notebook or a script, hash only the class's methods and not the surrounding code.
    method_sources = []
    for method in filter(inspect.isfunction, vars(model).values()):
        with suppress(OSError):  # an interactive prompt may retain no source
            method_sources.append(inspect.getsource(method))
    return ModelSource("".join(method_sources).encode())
