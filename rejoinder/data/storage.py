"""Temporary files for memory-mapped datasets and for parsed examples."""

import pickle
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import batched
from typing import Any

import pyarrow as pa
from datasets import Dataset, Features

from .examples import Example
from .options import ParseStats, ReadOptions
from .sources import Source
from .unlinked_files import UnlinkedFile, UnlinkedTable

_WRITE_BATCH_SIZE = 1000


def to_dataset(rows: Iterable[dict[str, Any]], features: Features) -> Dataset:
    """Write `rows` to a temporary Arrow file with the schema `features`, and return it memory-mapped."""
    # Not `Dataset.from_generator`: its cache would keep a copy of private chats, and serve it after the file changed.
    file = UnlinkedFile()
    schema = features.arrow_schema
    with pa.ipc.new_stream(file.stream, schema) as writer:
        for batch in batched(rows, _WRITE_BATCH_SIZE, strict=False):
            writer.write_table(pa.Table.from_pylist(list(batch), schema))
    # Without a fingerprint, `Dataset` computes one by pickling the table.
    return Dataset(UnlinkedTable.from_unlinked_file(file), fingerprint=uuid.uuid4().hex)


def cache_parsed_source(source: Source) -> Source:
    """Return a copy of `source` that is parsed once, and afterwards read from a temporary file."""

    @cache
    def parse_to_file() -> tuple[UnlinkedFile, list[int], ParseStats]:
        file = UnlinkedFile()
        batch_offsets = []
        stats = ParseStats()
        for batch in batched(source.parse(source.options, stats), _WRITE_BATCH_SIZE, strict=False):
            batch_offsets.append(file.stream.tell())
            pickle.dump(batch, file.stream)
        return file, batch_offsets, stats

    def read_cached(options: ReadOptions, stats: ParseStats) -> Iterator[Example]:
        file, batch_offsets, cached_stats = parse_to_file()
        stats.update(cached_stats)
        stats.unused_fields |= cached_stats.unused_fields
        for offset in batch_offsets:
            file.stream.seek(offset)  # Several iterators share the stream.
            yield from pickle.load(file.stream)  # Only this process wrote it.

    return replace(source, parse=read_cached)
