import pytest
import torch

from rejoinder.bank.diversity import EntryGrouper
from rejoinder.bank.entries import Entry
from rejoinder.bank.index import Index


@pytest.mark.parametrize(
    "first, second, has_equal_vectors, is_grouped",
    [
        ("For what day would you like the forecast?", "For what city would you like the forecast?", True, False),
        ("The room is available today.", "The room is not available today.", True, False),
        ("👍", "👎", False, False),
        ("May I have your name, please?", "Could I have your name?", False, True),
        ("Could you provide your booking ID?", "Can I get the ID of that reservation?", True, True),
        ("Could you provide your booking ID?", "Can I get the ID of that reservation?", False, False),
    ],
)
def test_group_entries_merges_only_replies_that_say_the_same(first, second, has_equal_vectors, is_grouped):
    entries = tuple(Entry(str(index), text) for index, text in enumerate([first, second, "Goodbye."]))
    vectors = torch.eye(3)[[0, 0 if has_equal_vectors else 1, 2]]
    groups = EntryGrouper(Index(entries, vectors), use_vectors=True).group_entries(range(3), 3, 0)
    assert groups == ([[0, 1], [2]] if is_grouped else [[0], [1], [2]])
