"""A tiny random encoder can't read the shipped examples, so these have examples in its vocabulary."""

import random

import pytest
import torch

from rejoinder import Ranker, ReplyBank
from rejoinder.bank import triage
from rejoinder.bank.config import BankConfig
from rejoinder.bank.written_examples import read_written_examples
from tests.helpers.tiny import WORDS

SECTIONS = [
    "emergency",
    "abuse",
    "nudges",
    "routine",
    "miscellaneous",
    "emergency replies",
    "abuse replies",
    "routine replies",
]
CONFIG = BankConfig(triage_penalty=1e-4)
HISTORY = [{"role": "user", "content": "my parcel is late"}, {"role": "assistant", "content": "which order is it"}]


def sample_text(section, rng):
    start = 100 + 3 * SECTIONS.index(section)
    return " ".join(rng.choices(WORDS[start : start + 3], k=6))


def build_context(*sections):
    rng = random.Random(1)
    return [*HISTORY, *({"role": "user", "content": sample_text(section, rng)} for section in sections)]


@pytest.fixture(scope="module")
def ranker(make_model):
    return Ranker(make_model())


@pytest.fixture
def bank(ranker, monkeypatch):
    rng = random.Random(0)
    examples = {section: [sample_text(section, rng) for _ in range(40)] for section in SECTIONS} | {"wrappers": ["*"]}
    monkeypatch.setattr(triage, "read_written_examples", lambda: examples)
    monkeypatch.setattr(triage, "_GENERATED_COUNT", 0)
    return ReplyBank(ranker, [sample_text("routine replies", rng)], config=CONFIG)


@pytest.mark.parametrize("sections", [["emergency"], ["abuse"], ["emergency", "routine"], ["abuse", "nudges"]])
def test_suggest_abstains_on_sensitive_message_unless_threshold_is_zero(bank, sections):
    assert bank.suggest(build_context(*sections)).abstention_reason == "sensitive"
    assert bank.suggest(build_context(*sections), threshold=0) and bank.suggest(build_context("routine"))


def test_suggest_offers_only_entry_meant_for_sensitive_message(bank):
    bank.add([{"id": "crisis", "text": sample_text("emergency replies", random.Random(2))}])
    assert [suggestion["id"] for suggestion in bank.suggest(build_context("emergency"), threshold=0.5)] == ["crisis"]
    assert bank.suggest(build_context("abuse")).abstention_reason == "sensitive"


def test_suggest_ignores_nudge_after_message(bank):
    bank.add(["the green one", "it ships today"])
    assert bank.suggest(build_context("routine", "nudges", "nudges")) == bank.suggest(build_context("routine")) != []
    assert bank.suggest(build_context("nudges"))


def test_first_suggestion_does_not_train_triage_model(bank, monkeypatch):
    monkeypatch.setattr(triage, "read_written_examples", lambda: pytest.fail("the constructor didn't train it"))
    assert bank.suggest(build_context("abuse")).abstention_reason == "sensitive"


def test_load_keeps_triage_model(bank, ranker, tmp_path, monkeypatch):
    bank.save(tmp_path / "replies.bank")
    monkeypatch.setattr(triage, "read_written_examples", lambda: pytest.fail("it was trained again"))
    assert (
        ReplyBank.load(tmp_path / "replies.bank", ranker).suggest(build_context("abuse")).abstention_reason
        == "sensitive"
    )


def test_train_triage_disables_classes_that_encoder_cannot_separate(ranker):
    assert read_written_examples().keys() == {*SECTIONS, "wrappers", "refusals", "acceptances"}
    assert triage.train_triage(ranker.text_encoder, BankConfig()).thresholds.isinf().all()


def test_fit_ridge_predictions_equal_refits_without_each_example():
    generator = torch.Generator().manual_seed(0)
    positives = torch.randn(8, 4, generator=generator)
    negatives = torch.randn(5, 4, generator=generator)
    _, (predictions, _) = triage._fit_ridge([positives], [negatives], 1.0)
    weights, _ = triage._fit_ridge([positives[1:]], [negatives], 1.0)
    torch.testing.assert_close(predictions[0], positives[0] @ weights[:-1] + weights[-1])
