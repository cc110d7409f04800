import json
import os
import random
from pathlib import Path

import huggingface_hub
import nltk
import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

from rejoinder import SAMPLE_PATH, KPRForMultipleChoice, PoDSForResponseSelection, build_knowledge
from rejoinder.cli.main import main
from rejoinder.pretrained import builtin
from rejoinder.pretrained.weight_deltas import serialize_deltas
from rejoinder.training.pretraining import AUGMENTATION_SETTINGS
from tests import HUB
from tests.helpers.tiny import WORDS, build_encoder, build_tagger, randomize_weights


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """`encoders("bert")` is the directory of a tiny, random encoder of that model_type."""
    root = tmp_path_factory.mktemp("encoders")

    def get_directory(model_type):
        if not (root / model_type).exists():
            build_encoder(model_type, root / model_type)
        return str(root / model_type)

    return get_directory


@pytest.fixture(scope="session")
def make_model(encoders):
    """A model whose every weight is large enough to show in its scores."""

    def create_model(model_type="bert", model_class=PoDSForResponseSelection, **settings):
        torch.manual_seed(0)
        model = randomize_weights(model_class.from_pretrained(encoders(model_type), **settings))
        model.config.head_trained = True
        return model

    return create_model


@pytest.fixture(scope="session")
def wide_model(encoders, tmp_path_factory):
    """The smallest model that runs in int8 by default. Tests must not change it."""
    directory = tmp_path_factory.mktemp("wide_encoder")
    config = AutoConfig.from_pretrained(encoders("bert"), hidden_size=128, intermediate_size=160)
    torch.manual_seed(0)
    encoder = AutoModel.from_config(config)
    with torch.no_grad():
        for weight in encoder.parameters():
            weight.add_(0.06 * torch.randn_like(weight))
    encoder.save_pretrained(directory)
    AutoTokenizer.from_pretrained(encoders("bert")).save_pretrained(directory)
    model = PoDSForResponseSelection.from_pretrained(directory)
    model.config.head_trained = True
    return model


@pytest.fixture(scope="session", autouse=True)
def tagger(tmp_path_factory):
    """No test downloads NLTK's tagger, in this process or another."""
    directory = tmp_path_factory.mktemp("nltk_data")
    build_tagger(directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nltk.data, "path", [str(directory)])
        patch.setenv("NLTK_DATA", str(directory))
        yield directory


@pytest.fixture(scope="session")
def triples(tmp_path_factory):
    """A file of random facts about a third of the tiny vocabulary."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("knowledge") / "triples.tsv"
    concepts, relations = WORDS[::3], ["IsA", "AtLocation", "HasA"]
    rows = [[rng.choice(concepts), rng.choice(relations), rng.choice(concepts), rng.randint(1, 4)] for _ in range(900)]
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def knowledge(triples):
    return build_knowledge(triples)


@pytest.fixture(scope="session")
def make_kpr(make_model, knowledge):
    return lambda model_type="bert", **settings: make_model(
        model_type, KPRForMultipleChoice, **{"knowledge": knowledge} | settings
    )


@pytest.fixture(scope="session")
def checkpoint(encoders, tmp_path_factory):
    """A ranker that the command line trained for a few steps."""
    directory = str(tmp_path_factory.mktemp("ranker"))
    flags = ["--encoder", encoders("bert"), "--train", str(SAMPLE_PATH), "--output-dir", directory, "--max-steps", "4"]
    assert main(["train", "--model", "pods", *flags]) == 0
    return directory


@pytest.fixture
def tiny_builtin(checkpoint, encoders, tmp_path_factory, monkeypatch):
    """Replaces the weights of `builtin:pods-en` with those of `checkpoint`, and returns their file."""
    path = tmp_path_factory.mktemp("builtin") / "pods-en.safetensors"
    model = PoDSForResponseSelection.from_pretrained(checkpoint, **AUGMENTATION_SETTINGS)
    model.config.pretraining_credits = ["A corpus (its authors), CC BY 4.0"]
    path.write_bytes(serialize_deltas(model, encoders("bert"), None, rank=8))
    monkeypatch.setattr(builtin, "WEIGHTS_DIRECTORY", path.parent)
    return path


@pytest.fixture
def hub():
    """The repositories of the stand-in for the Hub, by name. It starts empty."""
    assert huggingface_hub.HfApi().endpoint == HUB.url
    HUB.repositories.clear()
    return HUB.repositories


@pytest.fixture
def write_file(tmp_path):
    """Writes bytes, text, or a list of records as JSON lines, and returns the path."""

    def write_content(content, name="data.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write_content


@pytest.fixture(scope="session")
def corpora():
    """The directory of public corpora that `REJOINDER_DATA` names. docs/development.md lists its files."""
    if not os.environ.get("REJOINDER_DATA") or not Path(os.environ["REJOINDER_DATA"]).is_dir():
        pytest.skip("REJOINDER_DATA names no directory of corpora")
    return Path(os.environ["REJOINDER_DATA"])
