"""`read_log`: read any supported data, in partitions if it is large."""

from dataclasses import replace
from itertools import chain, islice

from raykt.data.ingest import partitions, sources
from raykt.data.ingest.interaction_log import InteractionLog
from raykt.data.ingest.options import ReadOptions
from raykt.data.ingest.reader import LogReader
from raykt.data.ingest.schema import LogSchema
from raykt.data.io.files import EncodingError
from raykt.system.storage import download_if_remote


def read_log(
    data: object,
    options: ReadOptions | None = None,
    schema: LogSchema | None = None,
    map_partitions: partitions.PartitionMapper = map,
) -> InteractionLog:
    """Read a log into one row per answer.

    Args:
        data: A path, glob, URI, benchmark data set's name or DataFrame.
        options: The user's statements about the data.
        schema: A training log's schema, to apply. None infers one.
        map_partitions: Maps a function over the partitions of a large log.

    Returns:
        The answers, with their schema and the counts of merged and dropped rows.

    Raises:
        UserError: The data is missing, malformed or ambiguous.
    """
    options = options or ReadOptions()
    with download_if_remote(data) as local_data, download_if_remote(options.items) as local_items:
        options = options.model_copy(update={"items": local_items})
        try:
            log = _read_local_log(local_data, options, schema, map_partitions)
        except EncodingError:
            if options.encoding or not schema or not schema.encoding:
                raise
            # The stored encoding is only a fallback: one such as cp1252 accepts any bytes, and would garble UTF-8.
            options = options.model_copy(update={"encoding": schema.encoding})
            log = _read_local_log(local_data, options, schema, map_partitions)
    return log if local_data is data else replace(log, name=str(data))


def _read_local_log(
    data: object, options: ReadOptions, schema: LogSchema | None, map_partitions: partitions.PartitionMapper
) -> InteractionLog:
    chunks = sources.iter_chunks(data, options, schema or LogSchema())
    first_chunks = list(islice(chunks, 2))  # popped below, so that each is freed after its use
    if len(first_chunks) == 1:
        return LogReader(options, schema).read_chunk(first_chunks.pop(0))
    all_chunks = chain((first_chunks.pop(0) for _ in range(2)), chunks)
    return partitions.read_partitioned(all_chunks, options, schema, map_partitions)
