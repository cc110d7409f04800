import json

import pytest
import torch
from torch import nn

from rejoinder import Reader
from rejoinder.hardware import has_int8_kernels
from rejoinder.inference import int8_products
from rejoinder.inference.int8_products import Int8Products
from tests.helpers.tiny import build_nli

pytestmark = pytest.mark.skipif(not has_int8_kernels(), reason="requires an x86 processor with AVX2")

QUESTION = ["the door", "my bank card", "no hot water"], "why", ["yes", "no thanks", "hot water"]


@pytest.fixture(autouse=True)
def tiny_layers_in_fp32(monkeypatch):
    monkeypatch.setattr(int8_products, "_MIN_FEATURES", 32)
    monkeypatch.setattr("rejoinder.inference.predictor.get_default_dtype", lambda _: torch.float32)
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def nli_directory(encoders, tmp_path_factory):
    directory = tmp_path_factory.mktemp("nli")
    build_nli(encoders("deberta-v2"), directory)
    return directory


@torch.no_grad()
def compute_max_relative_error(linear, states):
    expected = linear(states)
    with Int8Products(linear):
        return float(((linear(states) - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def compute_scores(reader):
    return reader.answer(*QUESTION)["scores"]


@pytest.mark.parametrize("sizes", [(64, 256), (256, 64)])
def test_int8_products_approximate_linear_layer(sizes):
    states = torch.randn(2, 9, sizes[0]) * torch.logspace(-3, 3, 9)[:, None]
    states[0, 0] = 0
    assert 0 < compute_max_relative_error(nn.Linear(*sizes), states) < 0.02


def test_int8_products_tolerate_outlier_weights():
    linear = nn.Linear(256, 64)
    states = torch.randn(1, 20, 256)
    linear.weight.data[:, 7] *= 300
    states[..., 7] /= 300
    assert compute_max_relative_error(linear, states) < 0.04


def test_int8_products_do_not_saturate_on_extreme_values():
    linear = nn.Linear(64, 64, bias=False)
    # After the rotation, every weight and every input has the largest value.
    states = int8_products._build_rotation().sum(1).repeat(2)
    linear.weight.data[:] = states
    assert compute_max_relative_error(linear, states[None, None]) < 0.02


@pytest.mark.parametrize(("sizes", "shape"), [((64, 64), (5, 64)), ((64, 8), (1, 5, 64)), ((48, 64), (1, 5, 48))])
def test_int8_products_skip_unsupported_shapes(sizes, shape):
    assert compute_max_relative_error(nn.Linear(*sizes), torch.randn(shape)) == 0


def test_reader_uses_int8_only_with_default_dtype(nli_directory):
    reader = Reader.from_pretrained(nli_directory, device="cpu")
    exact_scores = compute_scores(Reader.from_pretrained(nli_directory, device="cpu", dtype="float32"))
    scores = compute_scores(reader)
    assert scores != exact_scores
    assert scores == pytest.approx(exact_scores, abs=0.1)
    assert compute_scores(Reader(reader.model)) == exact_scores


def test_reader_does_not_quantize_format_2(nli_directory, tmp_path):
    Reader.from_pretrained(nli_directory, device="cpu").model.save_pretrained(tmp_path)
    assert Reader.from_pretrained(tmp_path, device="cpu").allow_int8
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"format_version": 2}))
    assert not Reader.from_pretrained(tmp_path, device="cpu").allow_int8


def test_reader_requantizes_only_after_weights_change(nli_directory):
    reader = Reader.from_pretrained(nli_directory, device="cpu")
    initial_scores = compute_scores(reader)
    assert reader._get_precision_context() is reader._get_precision_context()
    with torch.no_grad():
        reader.model.encoder.transformer.encoder.layer[0].intermediate.dense.weight.neg_()
    new_reader = Reader(reader.model)
    new_reader.allow_int8 = True
    assert compute_scores(reader) == compute_scores(new_reader) != initial_scores
