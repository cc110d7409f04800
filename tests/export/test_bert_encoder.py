import json
import random

import pytest
import torch

from rejoinder import Ranker
from rejoinder.export.bert_encoder import BertTurnEncoder, create_int8_encoder
from rejoinder.export.bert_layers import BertLayer, quantize_weight
from rejoinder.export.functions import ENCODE_TEXTS
from rejoinder.hardware import has_int8_kernels
from tests.helpers.tiny import generate_text

TEXTS = ["", *(generate_text(random.Random(seed), 40) for seed in range(30))]
CHUNKED_TEXT = " ".join(TEXTS * 2)

pytestmark = pytest.mark.skipif(not has_int8_kernels(), reason="int8 needs an x86 processor")


@torch.inference_mode()
def encode_texts(model, encoder, texts):
    return ENCODE_TEXTS.compute(encoder, {"texts": model.processor.prepare_texts(texts, round_shapes=False)})["vectors"]


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_bert_turn_encoder_matches_transformers_in_fp32(make_model, model_type):
    model = make_model(model_type, max_chunk_length=100)
    encoder = BertTurnEncoder(model.config, model.encoder.transformer, model.encoder.salience)
    for texts in (TEXTS, [CHUNKED_TEXT]):
        expected = encode_texts(model, model.encoder, texts)
        torch.testing.assert_close(encode_texts(model, encoder, texts), expected, atol=1e-5, rtol=0)


def test_int8_encoder_is_accurate_and_batch_invariant(wide_model):
    encoder = create_int8_encoder(wide_model)
    for texts in ([CHUNKED_TEXT], TEXTS[:2], TEXTS):
        vectors = encode_texts(wide_model, encoder, texts)
        assert 0 < (vectors - encode_texts(wide_model, wide_model.encoder, texts)).norm(dim=-1).max() < 0.03
    assert (vectors[1] - vectors[2]).norm(dim=-1).min() > 0.2
    torch.testing.assert_close(encode_texts(wide_model, encoder, TEXTS[1:2])[0], vectors[1], atol=2e-3, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_quantize_weight_keeps_sums_within_16_bits(seed):
    torch.manual_seed(seed)
    weight = torch.cat([torch.randn(20, 64) ** 3, torch.rand(20, 64), -torch.ones(1, 64), torch.zeros(1, 64)])
    quantized, scales = quantize_weight(weight)
    assert ((quantized * scales[:, None] - weight).abs() <= 0.501 * scales[:, None]).all()
    assert 255 * quantized.int().view(len(weight), -1, 2).abs().sum(-1).max() < 2**15


def test_create_int8_encoder_rejects_inaccurate_or_unsupported_encoder(wide_model, make_model, monkeypatch):
    assert create_int8_encoder(make_model()) is None and create_int8_encoder(make_model("modernbert")) is None
    monkeypatch.setattr(BertLayer, "__call__", lambda layer, states, pack: -states)
    assert create_int8_encoder(wide_model) is None


def test_ranker_uses_int8_without_dtype_until_weights_change(wide_model, tmp_path):
    wide_model.save_pretrained(tmp_path)
    assert Ranker.from_pretrained(tmp_path, dtype="float32").text_encoder.int8_encoder is None
    ranker = Ranker.from_pretrained(tmp_path, device="cpu")
    hook = ranker.model.encoder.register_forward_hook(lambda *_: pytest.fail("the original encoder ran"))
    assert ranker.encode_replies(TEXTS) == pytest.approx(Ranker(wide_model).encode_replies(TEXTS), abs=0.02)
    hook.remove()
    with torch.no_grad():
        ranker.model.encoder.transformer.encoder.layer[0].output.dense.weight.neg_()
    assert (ranker.encode_replies(TEXTS) == Ranker(ranker.model).encode_replies(TEXTS)).all()


def test_ranker_does_not_quantize_format_2(wide_model, tmp_path):
    wide_model.save_pretrained(tmp_path)
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"format_version": 2}))
    assert Ranker.from_pretrained(tmp_path, device="cpu").text_encoder.int8_encoder is None
