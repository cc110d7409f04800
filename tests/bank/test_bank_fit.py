"""A bank that learns from the logs."""

import json
import random

import pytest
import torch
from bs4 import BeautifulSoup

from rejoinder import DataError, Ranker, ReplyBank, evaluate_bank, load_dialogues
from rejoinder.bank.chats import read_chats
from rejoinder.bank.config import BankConfig
from rejoinder.bank.matching import Matcher
from rejoinder.bank.storage import load_bank
from rejoinder.bank.training_examples import ExampleType, build_examples
from rejoinder.cli.main import main
from tests.helpers.samples import ANSWERS, ENTRIES, ORDER_QUESTION, SHIPPING_TEMPLATE, generate_chats
from tests.helpers.tiny import WORDS


@pytest.fixture(scope="module")
def ranker(make_model):
    return Ranker(make_model())


@pytest.fixture(scope="module")
def bank_path(ranker, tmp_path_factory):
    bank, path = ReplyBank(ranker, ENTRIES), tmp_path_factory.mktemp("bank") / "replies.bank"
    bank.fit(list(generate_chats(200, seed=0)))
    bank.save(path)
    return path


@pytest.fixture
def bank(bank_path, ranker):
    return ReplyBank.load(bank_path, ranker)


def test_fit_improves_accuracy_and_calibrates_on_held_out_chats(bank, ranker):
    held_out = load_dialogues(list(generate_chats(40, seed=1)))
    before, after = (evaluate_bank(candidate, held_out) for candidate in (ReplyBank(ranker, ENTRIES), bank))
    assert before["first"] < 0.5 and after["first"] > 0.95 and after["calibration_error"] < 0.08
    assert bank.index.fit.ids == tuple("0123456") and after["coverage"] == 1
    assert after["right"] > 0.9 and after["typing_saved"] >= after["typing_saved_before_typing"] > 0.6


def test_fit_calibrates_confidence_over_all_turns(ranker):
    def generate_logs(count, seed):
        """Half of the questions about the order are in the agent's own words."""
        rng = random.Random(seed)
        for chat in generate_chats(count, seed):
            if rng.random() < 0.5:
                chat["messages"][1]["content"] = " ".join(rng.sample(WORDS[200:300], 5))
            yield chat

    bank = ReplyBank(ranker, ENTRIES[:-1])
    bank.fit(list(generate_logs(200, seed=0)))
    results = list(bank.suggest_many((chat["messages"][:1] for chat in generate_logs(40, seed=1)), threshold=0))
    assert all(result.is_calibrated and result[0]["text"] == ORDER_QUESTION for result in results)
    assert sum(result[0]["confidence"] for result in results) / 40 == pytest.approx(0.5, abs=0.15)


def test_fit_on_few_skewed_replies_keeps_ranker_order(ranker):
    texts = [" ".join(WORDS[start : start + 4]) for start in range(200, 280, 4)]
    contexts = [[text] for text in texts]
    bank = ReplyBank(ranker, texts)
    expected = [result[0]["id"] for result in bank.suggest_many(contexts, threshold=0)]
    messages = [[{"role": "user", "content": word}, {"role": "assistant", "content": texts[0]}] for word in WORDS[:5]]
    bank.fit([{"messages": pair} for pair in messages])
    results = list(bank.suggest_many(contexts, threshold=0))
    assert len(set(expected)) > 5 and [result[0]["id"] for result in results] == expected
    assert not results[0].is_calibrated


def test_fit_is_deterministic_and_keeps_model_weights(bank, ranker):
    weights, state = {name: tensor.clone() for name, tensor in ranker.model.state_dict().items()}, torch.get_rng_state()
    second_bank, context = ReplyBank(ranker, ENTRIES), next(generate_chats(1, seed=2))["messages"][:3]
    second_bank.fit(list(generate_chats(200, seed=0)))
    assert second_bank.suggest(context) == bank.suggest(context) and second_bank.threshold == bank.threshold
    assert torch.get_rng_state().equal(state)
    torch.testing.assert_close(ranker.model.state_dict(), weights, atol=0, rtol=0)


def test_suggest_bounds_confidences_and_lists_pivots(bank):
    for chat in generate_chats(5, seed=3):
        context = chat["messages"][:3]
        suggestions = bank.suggest(context, top_k=8, threshold=0)
        assert 0.8 < sum(suggestion["confidence"] for suggestion in suggestions) <= 1
        assert sorted(suggestions[0]["pivots"]) == [0, 1, 2]


def test_suggest_reports_topic_turn_as_pivot_of_choice_among_answers(ranker):
    bank = ReplyBank(ranker, ENTRIES[:5])
    bank.fit(list(generate_chats(100, seed=0)))
    results = bank.suggest_many((chat["messages"][:3] for chat in generate_chats(10, seed=3)), threshold=0)
    assert sum(result[0]["pivots"][0] == 0 for result in results) >= 8


def test_suggest_finds_new_entries_and_keeps_fit_of_edited_ones(bank, ranker):
    context = next(generate_chats(1, seed=4))["messages"][:1]
    texts = [" ".join(WORDS[start : start + 5]) for start in range(200, 300, 5)]
    bank.add([{"id": text, "text": text, "new": "yes"} for text in texts])
    nearest = texts[(ranker.encode_replies(texts) @ ranker.encode_contexts([context])[0]).argmax()]
    assert bank.suggest(context, where={"new": "yes"}, threshold=0)[0]["text"] == nearest
    bank.add([{"id": "5", "text": "Your order number, please?"}], replace=True)
    assert bank.suggest(context, threshold=0)[0]["text"] == "Your order number, please?"
    bank.remove([entry.id for entry in bank.entries if entry.id != "7"])
    assert [suggestion["id"] for suggestion in bank.suggest(context, threshold=0)] == ["7"]


def test_suggest_abstains_on_most_off_topic_contexts(bank):
    rng = random.Random(0)
    off_topic = [[" ".join(rng.sample(WORDS[300:], 8))] for _ in range(30)]
    on_topic = [chat["messages"][:1] for chat in generate_chats(30, seed=5)]
    # A random encoder tells topics apart only roughly.
    assert sum(map(bool, bank.suggest_many(off_topic))) <= 10 and sum(map(bool, bank.suggest_many(on_topic))) >= 27
    assert all(bank.suggest_many(off_topic, threshold=0))


def test_matcher_best_prefers_entry_with_most_shared_words():
    matcher = Matcher(["{{who}} is free at {{time}}.", "Sorry, {{who}} is not free at {{time}}.", "{{message}}"])
    replies = ["Dr. Lee is free at 4 pm.", "Sorry, Dr. Lee is not free at 4 pm", "Something else entirely"]
    assert list(map(matcher.find_best_match, replies)) == [0, 1, None]


def test_fit_rejects_unmatched_logs_and_token_layouts(ranker, make_model):
    # Enough conversations that some are left to train on after the holdout, and none matches the entry.
    conversations = list(generate_chats(20, seed=0))
    unrelated_bank = ReplyBank(ranker, ["my green dog"])
    unrelated_bank.vectors.neg_()  # A random encoder gives all texts similar vectors, which count as rewordings.
    with pytest.raises(DataError, match="too few"):
        unrelated_bank.fit(conversations)
    matching_bank = ReplyBank(ranker, ["my green dog", ORDER_QUESTION])
    matching_bank.fit(conversations)
    assert matching_bank.index.fit.matched_count >= len(conversations)
    with pytest.raises(ValueError, match="`turns` layout"):
        ReplyBank(Ranker(make_model(layout="separate")), ENTRIES).fit(list(generate_chats(20, seed=0)))


def test_refit_after_learn_keeps_edits_and_removals(encoders, checkpoint, write_file, tmp_path, capsys):
    logs, output_directory = write_file(list(generate_chats(60, seed=0))), tmp_path / "out"
    assert (
        main(["learn", logs, "--encoder", encoders("bert"), "--output-dir", str(output_directory), "--max-steps=4"])
        == 0
    )
    page = BeautifulSoup((output_directory / "report.html").read_text(), "html.parser")
    assert "TF-IDF classifier" in page.select_one("#comparison").text and len(page.select("polyline")) == 3
    assert "of the agents' typing" in page.select_one(".summary").text
    output = capsys.readouterr().out
    assert output.index("typing saved") < output.index("classifier")

    path = str(output_directory / "replies.bank")
    ids = {entry.text: entry.id for entry in load_bank(path).index.entries}
    assert ids.keys() == {*ANSWERS, ORDER_QUESTION, SHIPPING_TEMPLATE}
    edit = write_file([{"id": ids[ORDER_QUESTION], "text": "Which order is it, please?"}], "edit.jsonl")
    assert main(["bank", "remove", str(output_directory / "model"), path, ids[SHIPPING_TEMPLATE]]) == 0
    assert main(["bank", "add", str(output_directory / "model"), path, "--replies", edit, "--replace"]) == 0
    assert (
        main(["bank", "refit", checkpoint, path, "--chats", write_file(list(generate_chats(12, seed=1)), "new.jsonl")])
        == 1
    )
    assert "--forget" in capsys.readouterr().err
    assert main(["bank", "refit", checkpoint, path, "--chats", logs, "--mine"]) == 0
    refitted = ReplyBank.load(path, Ranker.from_pretrained(checkpoint))
    assert {entry.text for entry in refitted.entries} == {*ANSWERS, "Which order is it, please?"}
    assert ids[ORDER_QUESTION] in refitted.index.fit.ids
    assert main(["bank", "evaluate", checkpoint, path, logs, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["lacking"][0][0] == "it ships on … to …"


def test_build_examples_adds_refusals_only_for_entries_that_follow_consent(ranker):
    def make_chat(number, answer, reply):
        texts = [WORDS[number], ORDER_QUESTION, answer, reply]
        return {
            "messages": [{"role": ("user", "assistant")[row % 2], "content": text} for row, text in enumerate(texts)]
        }

    bank = ReplyBank(ranker, ENTRIES, config=BankConfig(swap_rate=0))
    # Entry 0 always follows a yes, entry 1 follows either answer, and entry 2 follows a no.
    cases = [("yes", 0), ("yes", 1), ("no", 1), ("no", 2)] * 5
    chats = [make_chat(number, answer, ANSWERS[entry]) for number, (answer, entry) in enumerate(cases)]
    bank.vectors[0] *= -1  # So that a random encoder doesn't find it nearest to an acknowledgement.
    examples = build_examples(list(read_chats([chats])), bank.index, ranker, seed=0, progress=False)
    targets = examples.targets[examples.types == ExampleType.AUGMENTED].tolist()
    # Each of entry 0's five uses gets four refusals, which have other targets, and two acceptances.
    assert [target == 0 for target in targets] == ([False] * 4 + [True] * 2) * 5
