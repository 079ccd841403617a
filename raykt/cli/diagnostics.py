"""The text output of `raykt doctor`."""

import textwrap
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raykt.api.doctor import DoctorResult

_CONTINUATION_INDENT = " " * 10


def print_diagnostics(result: "DoctorResult") -> None:
    """Print each node's resources and checks, and the number of failures."""
    for node in result["nodes"]:
        print(f"{node['name']} ({node['role']})")
        if node["versions"]:
            print("  " + ", ".join(f"{name} {version}" for name, version in node["versions"].items()))
        print(f"  cores: {node['cores']:g}, memory: {node['memory_bytes'] / 2**30:.1f} GiB, GPUs: {node['gpu_count']}")
        for check in node["checks"]:
            outcome = "FAILED" if check["failure"] else "ok"
            print(f"  {outcome:8}{check['name']}" + (f": {check['detail']}" if check["detail"] else ""))
            if check["failure"]:
                print(textwrap.indent(check["failure"], _CONTINUATION_INDENT))
        print()
    for note in result["notes"]:
        print(note)
    checks = [check for node in result["nodes"] for check in node["checks"]]
    failure_count = sum(bool(check["failure"]) for check in checks)
    print(f"{failure_count} of {len(checks)} checks failed." if failure_count else "All checks passed.")
