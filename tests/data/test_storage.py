import copy
import gc
import pickle
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from datasets import concatenate_datasets, load_from_disk

from rejoinder import SAMPLE_PATH, load_dialogues
from rejoinder.data import storage, unlinked_files
from rejoinder.data.options import ParseStats
from rejoinder.data.sources import open_source
from tests.helpers.logs import read_examples

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses /proc")


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def count_open_files(directory):
    return sum(path.resolve().is_relative_to(directory) for path in Path("/proc/self/fd").iterdir())


@requires_linux
def test_load_dialogues_creates_no_named_file(temporary_directory):
    dataset = load_dialogues(SAMPLE_PATH)
    derived = dataset.shuffle(0).map(lambda row: {"turn_count": len(row["context"])})
    assert not dataset.cache_files and not derived.cache_files
    assert count_open_files(temporary_directory) and not list(temporary_directory.iterdir())
    del dataset, derived
    gc.collect()
    assert not count_open_files(temporary_directory)


def test_load_dialogues_keeps_rows_out_of_memory():
    allocated_bytes = pa.total_allocated_bytes()
    dataset = load_dialogues(SAMPLE_PATH)
    assert pa.total_allocated_bytes() - allocated_bytes < dataset.data.nbytes / 10


@requires_linux
def test_pickled_dataset_refers_to_file_that_outlives_original():
    dataset = load_dialogues(SAMPLE_PATH).shuffle(0)
    expected_rows = dataset[:]
    pickled = pickle.dumps(dataset)
    assert expected_rows["candidates"][0][0].encode() not in pickled
    del dataset
    gc.collect()
    assert pickle.loads(pickle.dumps(pickle.loads(pickled)))[:] == expected_rows


@requires_linux
def test_unpickle_rejects_reused_file_descriptor(tmp_path):
    reopen_table, (path, *arguments) = load_dialogues(SAMPLE_PATH, seed=1).data.__reduce__()
    other_path = load_dialogues(SAMPLE_PATH).data.__reduce__()[1][0]
    assert reopen_table(path, *arguments)
    for stale_path in (other_path, tmp_path / "missing"):
        with pytest.raises(FileNotFoundError, match="save_to_disk"):
            reopen_table(stale_path, *arguments)


def test_pickled_dataset_holds_rows_on_other_platforms(monkeypatch):
    dataset = load_dialogues(SAMPLE_PATH)
    with monkeypatch.context() as patch:
        patch.setattr(unlinked_files.sys, "platform", "darwin")
        pickled = pickle.dumps(dataset)
    assert dataset[0]["candidates"][0].encode() in pickled and pickle.loads(pickled)[:] == dataset[:]


def test_dataset_transforms_survive_pickling(tmp_path):
    dataset = load_dialogues(SAMPLE_PATH)
    dataset.save_to_disk(tmp_path)
    assert load_from_disk(tmp_path)[:] == copy.deepcopy(dataset)[:] == dataset[:]
    for derived in (
        dataset.select(range(3, 9)),
        dataset.remove_columns("question"),
        dataset.rename_column("labels", "targets"),
        dataset.add_column("index", range(len(dataset))),
        dataset.filter(lambda row: len(row["context"]) > 2),
        concatenate_datasets([dataset, dataset]),
    ):
        assert pickle.loads(pickle.dumps(derived))[:] == derived[:] != dataset[:]


def test_cache_parsed_source_supports_interleaved_reads(monkeypatch):
    monkeypatch.setattr(storage, "_WRITE_BATCH_SIZE", 7)
    source = storage.cache_parsed_source(open_source(SAMPLE_PATH))
    expected_pairs = [(example, example) for example in read_examples(SAMPLE_PATH)]
    iterators = [source.parse(source.options, ParseStats()) for _ in range(2)]
    assert list(zip(*iterators, strict=True)) == expected_pairs
