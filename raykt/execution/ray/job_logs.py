"""Follows the log of a Ray Job from synchronous code."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from queue import SimpleQueue

import aiohttp
from ray.job_submission import JobSubmissionClient

logger = logging.getLogger(__name__)

_RECONNECT_INTERVAL = 1  # seconds


def iter_log_lines(client: JobSubmissionClient, job_id: str) -> Iterator[str]:
    """Yield each line of the job's log once, from the first until the job has ended."""
    partial_line = ""
    for text in _iter_log_text(client, job_id):
        *lines, partial_line = (partial_line + text).split("\n")
        yield from lines
    if partial_line:
        yield partial_line


def _iter_log_text(client: JobSubmissionClient, job_id: str) -> Iterator[str]:
    """Yield the log in pieces of any length.

    The end of `tail_job_logs` does not mean that the job has ended. Its WebSocket has no heartbeat, so a proxy closes
    it when it is idle, and it ignores HTTPS_PROXY, which the client's other requests use. So between two streams the
    log is read over HTTP. Every stream and every read starts from the first character.
    """
    yielded_length = 0
    while True:
        has_ended = client.get_job_status(job_id).is_terminal()
        text = client.get_job_logs(job_id)
        yield text[yielded_length:]
        if has_ended:
            return
        yielded_length = max(yielded_length, len(text))
        reconnect_time = time.monotonic() + _RECONNECT_INTERVAL
        stream_length = 0
        try:
            for chunk in _iter_blocking(client.tail_job_logs(job_id)):
                yield chunk[yielded_length - stream_length :]
                stream_length += len(chunk)
                yielded_length = max(yielded_length, stream_length)
        except (RuntimeError, OSError, aiohttp.ClientError) as error:
            logger.debug("The log stream of job %s was interrupted: %r", job_id, error)
        time.sleep(max(0, reconnect_time - time.monotonic()))


def _iter_blocking(chunks: AsyncIterator[str]) -> Iterator[str]:
    """Iterate over `chunks` in a separate thread, since a notebook's main thread already runs an event loop."""
    queue: SimpleQueue[str | None] = SimpleQueue()

    async def forward_chunks() -> None:
        async for chunk in chunks:
            queue.put(chunk)

    loop = asyncio.new_event_loop()
    task = loop.create_task(forward_chunks())
    task.add_done_callback(lambda _: queue.put(None))

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    threading.Thread(target=run_loop, daemon=True).start()
    try:
        yield from iter(queue.get, None)
        task.result()
    finally:
        with suppress(RuntimeError):  # the loop is closed once the task is done
            loop.call_soon_threadsafe(task.cancel)
