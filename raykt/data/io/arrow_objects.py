"""Python objects that are passed to Arrow's CSV reader.

Arrow's threads release them asynchronously, and need the GIL to do so. A thread that requests the GIL during
interpreter shutdown blocks forever, and Arrow's thread pool then waits for that thread. So an `atexit` handler, which
runs before the shutdown, waits until all of these objects are released.
"""

import atexit
import gc
import time
import weakref
from typing import IO

import numpy as np

from raykt.data.io.transcoding import Utf8Transcoder

_RELEASE_TIMEOUT = 5.0  # seconds
_tracked: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def track_until_released[T](value: T) -> T:
    """Delay the interpreter's exit until `value` is released. The caller must keep no reference to it."""
    _tracked[id(value)] = value
    return value


@atexit.register
def wait_for_release() -> bool:
    """Wait until every tracked object is released, and return False on timeout."""
    deadline = time.monotonic() + _RELEASE_TIMEOUT
    if _tracked:
        gc.collect()  # an abandoned reader may be part of a reference cycle
    while _tracked and time.monotonic() < deadline:
        time.sleep(0.005)
    return not _tracked


class Utf8Stream:
    """A readable stream, transcoded to UTF-8. The stream and its blocks are tracked."""

    closed = False

    def __init__(self, stream: IO[bytes], transcoder: Utf8Transcoder) -> None:
        self._stream = stream
        self._transcoder = transcoder
        track_until_released(self)

    def read(self, size: int) -> np.ndarray:
        """Return the next block. It is an array because `bytes` supports no weak reference."""
        stream = self._stream
        transcoder = self._transcoder
        del self  # otherwise the traceback of a read error keeps this object alive
        block = stream.read(size)
        block = transcoder.convert_block(block, is_final=len(block) < size)
        return track_until_released(np.frombuffer(block, np.uint8))

    def close(self) -> None:
        """Do nothing: the caller owns the underlying stream."""
