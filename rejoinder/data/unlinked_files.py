"""Temporary files without a name, which the operating system deletes however the process ends."""

import mmap
import os
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa
from datasets.table import InMemoryTable


class UnlinkedFile:
    """An open file in the temporary directory, which is closed when this object is garbage-collected.

    Args:
        stream: An open file to take over. By default, a new empty one is created.
    """

    def __init__(self, stream: IO[bytes] | None = None) -> None:
        self.stream = stream or tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.stream.close)


class UnlinkedTable(InMemoryTable):
    """An Arrow table that is memory-mapped from an `UnlinkedFile`.

    On Linux it is pickled as a reference to the file, so that data loader workers and the other ranks of a machine
    share its pages. Such a pickle is valid while the process that wrote it runs. Elsewhere the rows are pickled.
    """

    def __init__(self, table: pa.Table, file: UnlinkedFile) -> None:
        super().__init__(table)
        self._file = file

    @classmethod
    def from_unlinked_file(cls, file: UnlinkedFile) -> Self:
        """Map `file`, which holds an Arrow IPC stream."""
        file.stream.flush()
        memory_map = mmap.mmap(file.stream.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        return cls(pa.ipc.open_stream(pa.py_buffer(memory_map)).read_all(), file)

    def replace_schema_metadata(self, metadata: dict[Any, Any] | None = None) -> Self:
        """Keep the file, which the base class would drop. Every `Dataset` calls this when it is constructed."""
        return type(self)(self.table.replace_schema_metadata(metadata), self._file)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It is immutable.

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform != "linux":
            return InMemoryTable, (self.table,)
        _PICKLED_FILES.add(self._file)
        path = Path(f"/proc/{os.getpid()}/fd/{self._file.stream.fileno()}")
        return _reopen_table, (path, _get_file_identity(path), self.schema.metadata)


_PICKLED_FILES: set[UnlinkedFile] = set()  # They stay open, because a pickle can outlive its table.


def _get_file_identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _reopen_table(path: Path, identity: tuple[int, ...], metadata: dict[bytes, bytes] | None) -> UnlinkedTable:
    if not path.exists() or _get_file_identity(path) != identity:  # Process ids are reused.
        raise FileNotFoundError(
            "the process that pickled this dataset has ended, and its temporary file is deleted: use `save_to_disk` "
            "to store a dataset"
        )
    return UnlinkedTable.from_unlinked_file(UnlinkedFile(path.open("rb"))).replace_schema_metadata(metadata)
