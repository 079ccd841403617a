"""Convert blocks of bytes to valid UTF-8 for Arrow's CSV reader.

Arrow decodes a ragged row before it calls the handler for it. If that fails, it prints a traceback and stops without
the row. So it must never see an invalid byte.
"""

import codecs
import re

import numpy as np
import pyarrow as pa

INVALID_BYTE_MARKER = "\ufdd0"  # a noncharacter, which Unicode reserves for internal use
_REPLACEMENT = "\ufffd".encode()  # valid files may contain it, so it cannot be the marker
_TRAILING_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z")  # may continue in the next block


class Utf8Transcoder:
    """An incremental transcoder from `codec` to UTF-8.

    In UTF-8 input, `INVALID_BYTE_MARKER` replaces invalid bytes, since they may be in a column that is never used.

    Attributes:
        has_invalid_bytes: Whether the output so far contains such a marker.
    """

    def __init__(self, codec: str) -> None:
        self._decoder = None if codec == "utf-8" else codecs.getincrementaldecoder(codec)()
        self._pending_bytes = b""
        self.has_invalid_bytes = False

    def convert_block(self, block: bytes, is_final: bool) -> bytes:
        """Return the next block as UTF-8.

        Raises:
            UnicodeError: `block` is invalid in a codec other than UTF-8.
        """
        if self._decoder is not None:
            return self._decoder.decode(block, is_final).encode()
        block = self._pending_bytes + block
        trailing = None if is_final else _TRAILING_CHARACTER.search(block[-3:])
        self._pending_bytes = trailing[0] if trailing else b""
        block = block.removesuffix(self._pending_bytes)
        if _is_valid_utf8(block):
            return block
        self.has_invalid_bytes = True
        marker = INVALID_BYTE_MARKER.encode()
        return _REPLACEMENT.join(
            segment.decode(errors="replace").encode().replace(_REPLACEMENT, marker)
            for segment in block.split(_REPLACEMENT)
        )


def _is_valid_utf8(block: bytes) -> bool:
    """Validate without copying, which is several times faster than decoding."""
    offsets = pa.py_buffer(np.array([0, len(block)], np.int64))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(block)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
