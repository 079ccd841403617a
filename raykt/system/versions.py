"""The versions of Python and of the libraries that decide a run's results."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

type Versions = dict[str, str]

_LIBRARIES = ("raykt", "torch", "numpy", "pandas", "scikit-learn", "ray", "optuna")


def get_installed_versions() -> Versions:
    """Return the version of Python, and of each library that is installed."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def describe_version_changes(recorded: Versions, installed: Versions) -> str:
    """Return text such as "torch 2.11 (was 2.10)", or "" if no library in both has changed."""
    changed_names = [name for name in recorded if installed.get(name, recorded[name]) != recorded[name]]
    return ", ".join(f"{name} {installed[name]} (was {recorded[name]})" for name in changed_names)


def merge_versions(history: Iterable[Versions]) -> Versions:
    """Return each library's distinct versions in order of first use, as in `{"torch": "2.10 then 2.11"}`."""
    used_versions: dict[str, list[str]] = {}
    for versions in history:
        for name, number in versions.items():
            used_versions.setdefault(name, []).append(number)
    return {name: " then ".join(dict.fromkeys(numbers)) for name, numbers in used_versions.items()}
