"""The CPU inference path without padding, against the path that training takes."""

import random

import pytest
import torch
from torch.testing import assert_close

from rejoinder.modeling.encoding import unpadded
from rejoinder.modeling.encoding.sequences import Sequences
from rejoinder.modeling.encoding.unpadded import can_run_unpadded, split_into_packs
from tests.helpers.tiny import ENCODERS, PACKABLE, WORDS, generate_questions, generate_text

TOLERANCES = {"atol": 1e-4, "rtol": 1e-4}
NO_BRANCHES = {"layout": "joint", "use_duma": False, "use_pivots": False, "knowledge": None}


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(unpadded, "_MAX_PACK_TOKENS", 100)


def create_sequences(lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    input_ids = torch.randint(5, 50, mask.shape, generator=torch.manual_seed(0))
    return Sequences.from_batch({"input_ids": input_ids, "attention_mask": mask})


@pytest.mark.parametrize("seed", range(5))
def test_split_into_packs_covers_each_token_once(seed):
    lengths = torch.tensor([0, 250, *random.Random(seed).choices(range(40), k=30)])
    packs = list(split_into_packs(lengths))
    indexes = torch.cat([indexes for _, indexes in packs])
    positions = torch.cat([pack.positions for pack, _ in packs])
    assert sorted(indexes.tolist()) == list(range(lengths.sum()))
    assert positions.equal(torch.cat([torch.arange(length) for length in lengths])[indexes])
    assert all(len(pack.positions) < 100 + pack.max_key_length for pack, _ in packs)


def test_can_run_unpadded_requires_fp32_without_gradients():
    weight = torch.zeros(1)
    assert not can_run_unpadded(weight)
    with torch.no_grad():
        assert can_run_unpadded(weight)
        assert not can_run_unpadded(weight.bfloat16())
        with torch.autocast("cpu"):
            assert not can_run_unpadded(weight)


@pytest.mark.parametrize("model_type", ENCODERS)
def test_dialogue_encoder_matches_training_path(make_kpr, model_type):
    encoder = make_kpr(model_type, **NO_BRANCHES).encoder
    sequences = create_sequences([30, 1, 130, 7, 30, 49, 7])
    expected_states = encoder(sequences, all_layers=True)[0]
    with torch.no_grad():
        assert_close(encoder(sequences, all_layers=True)[0], expected_states, **TOLERANCES)
        assert_close(encoder.encode_first_tokens(sequences), expected_states[:, 0, -32:], **TOLERANCES)


@pytest.mark.parametrize("model_type", PACKABLE)
def test_turn_encoder_matches_training_path(make_model, model_type):
    model = make_model(model_type)
    rng = random.Random(0)
    chunked_text = " ".join(rng.choices(WORDS, k=600))
    texts = [chunked_text, *(generate_text(rng) for _ in range(20))]
    batch = model.processor([texts[:2]], [texts])
    expected_logits = model(**batch).logits
    with torch.no_grad():
        assert_close(model(**batch).logits, expected_logits, **TOLERANCES)


@pytest.mark.parametrize(
    "get_weights",
    [
        lambda encoder: encoder.rel_embeddings.weight.data[17],
        lambda encoder: encoder.layer[0].attention.self.key_proj.weight.data[3],
        lambda encoder: encoder.layer[1].attention.self.query_proj.bias.data,
    ],
)
def test_deberta_position_cache_follows_weights(make_kpr, get_weights):
    encoder = make_kpr("deberta-v2", **NO_BRANCHES).encoder
    sequences = create_sequences([20, 9])
    with torch.inference_mode():
        encoder(sequences)
    get_weights(encoder.transformer.encoder)[:4].add_(1)
    expected_states = encoder(sequences)
    with torch.no_grad():
        assert_close(encoder(sequences), expected_states, **TOLERANCES)


def test_deberta_position_cache_is_reused_until_outgrown(make_kpr):
    encoder = make_kpr("deberta-v2", **NO_BRANCHES).encoder
    attention = encoder.transformer.encoder.layer[0].attention.self
    caches = []
    for length in (20, 256, 257, 20):
        sequences = create_sequences([length])
        expected_states = encoder(sequences)
        with torch.no_grad():
            assert_close(encoder(sequences), expected_states, **TOLERANCES)
        caches.append(attention._position_cache)
    assert caches[0] is caches[1] is not caches[2] is caches[3]


@pytest.mark.parametrize("model_type", ["albert", "deberta-v2"])
@pytest.mark.parametrize("settings", [{}, {"reply_first": True}, {"use_duma": True}])
@torch.no_grad()
def test_kpr_logits_are_equal_without_output_pivots(make_kpr, model_type, settings):
    model = make_kpr(model_type, **NO_BRANCHES | settings)
    batch = model.processor(*generate_questions(random.Random(0), 4))
    output = model(**batch, output_pivots=False)
    assert_close(output.logits, model(**batch).logits, **TOLERANCES)
    assert (output.pivots is not None) == model.config.use_duma
