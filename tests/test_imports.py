"""What import-linter cannot check: imports by string, and which libraries are loaded."""

import re

from tests.logs import ROOT, run_python


def test_dynamic_imports_are_known():
    """An import by string escapes import-linter's contracts, so a new one needs a look."""
    sources = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in (ROOT / "raykt").rglob("*.py")}
    actual = {path for path, source in sources.items() if re.search(r"\b(import_module|__import__)\(", source)}
    assert actual <= {"raykt/__init__.py", "raykt/models/registry.py"}


def test_help_loads_no_heavy_library():
    code = """
import sys, raykt.cli
try: raykt.cli.main()
except SystemExit: print("loaded:", [name for name in ("ray", "torch", "pandas", "optuna") if name in sys.modules])
"""
    assert run_python(code, "--help").endswith("loaded: []\n")
