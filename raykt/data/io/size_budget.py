"""The limit on how much memory a compressed or dictionary-encoded file may expand to."""

from pathlib import Path

from raykt.data import limits
from raykt.errors import UserError, format_option


class SizeBudget:
    """Counts the bytes that are held in memory from one file. An uncompressed file cannot exceed it with its text."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._base_bytes = max(limits.EXPANDED_BYTES, limits.EXPANSION_RATIO * path.stat().st_size)
        self.reset()

    def reset(self) -> None:
        """Reset the counts, once a chunk has been passed on."""
        self._byte_count = 0
        self._row_count = 0

    def add_bytes(self, byte_count: int, row_count: int = 0) -> None:
        """Count `byte_count` bytes in `row_count` rows.

        Raises:
            UserError: The total is over the limit.
        """
        self._byte_count += byte_count
        self._row_count += row_count
        self.validate_size()

    def validate_size(self) -> None:
        """Raise `UserError` if the total is over the limit."""
        max_bytes = self._base_bytes + limits.EXPANDED_BYTES_PER_ROW * min(self._row_count, limits.CHUNK_ROWS)
        if self._byte_count > max_bytes:
            raise UserError(
                f"{self._path} expands to over the limit of {max_bytes >> 20:,} MiB for a file of its size.\n"
                f"Pass long texts once per item with {format_option('items', 'FILE')}, or save the log as an "
                "uncompressed CSV."
            )
