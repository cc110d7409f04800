import random

import pytest

from rejoinder import SAMPLE_PATH, DataError, load_dialogues
from rejoinder.data.negatives import NegativePool, get_word_set, is_near_duplicate


def make_numbered_chats(count, turns=4):
    return [{"messages": [f"c{c}t{t}" for t in range(turns)]} for c in range(count)]


def test_load_dialogues_makes_row_per_reply(write_file, caplog):
    dataset = load_dialogues(
        write_file([{"messages": ["a", {"role": "x", "content": "b"}, " ", "c"]}, {"messages": ["z"]}])
    )
    assert [(len(row["context"]), row["candidates"], row["labels"]) for row in dataset] == [
        (1, ["b"], [1]),
        (3, ["c"], [1]),
    ]
    assert "having no reply: 1" in caplog.text
    assert "blank messages left out: 1" in caplog.text


def test_load_dialogues_samples_seeded_evaluation_groups(write_file):
    path = write_file(make_numbered_chats(40))
    dataset = load_dialogues(path, for_evaluation=True)
    for row in dataset:
        conversation_prefix = row["context"][0]["content"][:-1]
        assert len(set(row["candidates"])) == 10
        assert row["labels"] == [text.startswith(conversation_prefix) for text in row["candidates"]]
        assert row["candidates"][row["labels"].index(1)] == f"{conversation_prefix}{len(row['context'])}"
    assert {labels.index(1) for labels in dataset["labels"]} == set(range(10))
    assert dataset[:] == load_dialogues(path, for_evaluation=True)[:]
    assert dataset[:] != load_dialogues(path, for_evaluation=True, seed=1)[:]


@pytest.mark.parametrize("for_evaluation", [False, True])
def test_load_dialogues_keeps_explicit_groups(write_file, for_evaluation):
    groups = [{"context": [f"q{n}"], "candidates": [f"wrong{n}", f"right{n}"], "label": 1} for n in range(5)]
    dataset = load_dialogues(write_file(groups), for_evaluation=for_evaluation)
    assert dataset["candidates"][:] == [group["candidates"] for group in groups]
    assert dataset["labels"][:] == [[0, 1]] * 5


@pytest.mark.parametrize("seed", range(3))
def test_load_dialogues_splits_share_no_text(write_file, seed):
    path = write_file(make_numbered_chats(30) * 2)  # Exports often hold a conversation twice.
    train, validation = (load_dialogues(path, split=split, holdout=0.2, seed=seed) for split in ("train", "validation"))

    def collect_texts(dataset):
        return {t for row in dataset for t in [*row["candidates"], *row["distractors"], row["context"][0]["content"]]}

    assert (len(train), len(validation)) == (72, 18)
    assert not collect_texts(train) & collect_texts(validation)


def test_load_dialogues_shrinks_groups_with_few_replies(write_file):
    path = write_file([{"messages": [f"q{n}", ["Yes.", "yes", "no", "maybe"][n % 4]]} for n in range(20)])
    assert {len(candidates) for candidates in load_dialogues(path, for_evaluation=True)["candidates"]} == {3}


def test_negative_pool_samples_rare_replies():
    pool = NegativePool([(n, "ok") for n in range(5000)] + [(-1, "rare")], random.Random(0))
    assert pool.sample(9, 0, ["OK!"], random.Random(0)) == ["rare"]


def test_load_dialogues_bounds_context_length(write_file):
    last = load_dialogues(write_file(make_numbered_chats(1, turns=200)))[-1]
    assert (len(last["context"]), last["first_turn"], last["context"][0]["content"]) == (64, 135, "c0t135")


def test_load_dialogues_rereads_changed_file(write_file):
    assert [len(load_dialogues(write_file(make_numbered_chats(count)))) for count in (2, 3)] == [6, 9]


def test_load_dialogues_rejects_source_without_replies(write_file):
    with pytest.raises(DataError, match="a turn and then a reply"):
        load_dialogues(write_file(make_numbered_chats(3, turns=1)))
    with pytest.raises(ValueError, match="holdout"):
        load_dialogues(SAMPLE_PATH, split="train", holdout=10)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("Have a great day!", "have a nice day", True),
        ("Is there anything else I can help you with?", "Anything else I can help with?", True),
        ("好的 谢谢 你", "好的谢谢", True),
        (":)", ":)", True),
        (":)", ":(", False),
        ("What time do you want to eat?", "What city do you live in?", False),
    ],
)
def test_is_near_duplicate_applies_jaccard_threshold(left, right, expected):
    assert is_near_duplicate(get_word_set(left), [get_word_set(right)]) == expected
