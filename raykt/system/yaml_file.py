"""Read the YAML mappings in which search spaces and configs are written."""

import math
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from raykt.errors import UserError, truncate_text
from raykt.system.storage import PathLike

_MAX_BYTES = 2**20


def _measure_expanded_size(node: yaml.Node, sizes: dict[yaml.Node, float]) -> float:
    """Return the number of nodes and characters with every alias expanded. `sizes` caches it, so the time is linear."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if node not in sizes:
        sizes[node] = math.inf  # the size of a node that contains itself
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes[node] = 1 + sum(_measure_expanded_size(child, sizes) for child in children)
    return sizes[node]


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        if _measure_expanded_size(node, {}) > _MAX_BYTES:
            raise yaml.MarkedYAMLError(problem="its aliases expand to more than the limit of 1 MiB")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Reject a duplicate key, of which PyYAML would silently keep the last value."""
        key_counts = Counter(str(key.value) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        duplicate_keys = [key for key, count in key_counts.items() if count > 1]
        if duplicate_keys:
            raise yaml.MarkedYAMLError(
                problem=f'"{truncate_text(duplicate_keys[0])}" is given twice', problem_mark=node.start_mark
            )
        return super().construct_mapping(node, deep)


def read_mapping(file: PathLike) -> dict[str, Any]:
    """Parse a YAML file. Raises UserError if it is missing, over 1 MiB, invalid or not a mapping."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{file} is over the limit of 1 MiB for a YAML file. Check the path.")
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        location = f"{file}, line {mark.line + 1}" if mark else file
        raise UserError(f"{location} is not valid YAML: {problem}.") from None
    if not isinstance(content, dict):
        raise UserError(f'{file} must hold lines of the form "key: value".')
    return {str(key): value for key, value in content.items()}
