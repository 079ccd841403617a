"""The model code that this account has named, recorded outside every run directory so that none can grant trust."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raykt.system.storage import Store

type Grants = dict[str, str]  # the SHA-256 of a model file → the path under which the user named it

_unsaved_grants: dict[str, Grants] = {}  # by scope, for an account whose state directory is not writable


def get_run_grants(manifest: Mapping[str, Any]) -> Grants:
    """Return the code that this account trusts for the run that has this manifest."""
    return _get_grants(f"run {manifest.get('id')}")


def trust_run(manifest: Mapping[str, Any], grants: Grants) -> None:
    """Let this account run those of `grants` that the run uses. They must come from the user, not from the run."""
    used_hashes = {source["sha256"] for source in manifest["code"].values()}
    _add_grants(f"run {manifest.get('id')}", {sha256: file for sha256, file in grants.items() if sha256 in used_hashes})


def get_submission_grants(name: str) -> Grants:
    """Return the code with which this account has submitted a sweep called `name`."""
    return _get_grants(f"submission {name}")


def add_submission_grants(name: str, grants: Grants) -> None:
    """Record the code with which this account submits a sweep called `name`."""
    _add_grants(f"submission {name}", grants)


def _add_grants(scope: str, grants: Grants) -> None:
    """Add `grants` to `scope`, a string that identifies one sweep.

    If the state directory is not writable, they last only as long as this process.
    """
    if not grants:
        return
    try:
        directory = _get_state_directory()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        Store.from_path(directory).write(_get_file_name(scope), json.dumps(_get_grants(scope) | grants).encode())
    except (OSError, RuntimeError):  # RuntimeError: the account has no home directory
        _unsaved_grants[scope] = _get_grants(scope) | grants


def _get_grants(scope: str) -> Grants:
    """Return what `_add_grants` has recorded for `scope` on this account."""
    try:
        saved_grants = json.loads((_get_state_directory() / _get_file_name(scope)).read_bytes())
    except (OSError, RuntimeError, ValueError):
        saved_grants = {}
    return saved_grants | _unsaved_grants.get(scope, {})


def _get_state_directory() -> Path:
    state_home = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state_home.is_absolute():  # a relative one could point into a run directory
        state_home = Path.home() / ".local" / "state"
    return state_home / "raykt" / "trusted"


def _get_file_name(scope: str) -> str:
    return hashlib.sha256(scope.encode(errors="replace")).hexdigest() + ".json"
