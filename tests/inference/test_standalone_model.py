import json
import platform
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rejoinder import Ranker, ReplyBank
from rejoinder.inference.standalone_model import load_standalone_model
from tests.helpers.samples import ENTRIES, generate_chats
from tests.helpers.tiny import generate_groups

SUGGEST_SCRIPT = """
import sys
from rejoinder.cli.main import main

assert main(["suggest", *sys.argv[1:], "--turn=hello", "--threshold=0", "--device=cpu"]) == 0
print(*sorted({"datasets", "scipy", "sklearn", "torch._dynamo", "transformers.modeling_utils"} & sys.modules.keys()))
"""


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_standalone_model_matches_full_model_and_shares_its_banks(make_model, tmp_path, model_type):
    model = make_model(model_type, max_chunk_length=100)
    model.save_pretrained(tmp_path)
    rankers = [Ranker(model), Ranker(load_standalone_model(tmp_path))]
    groups = zip(*generate_groups(random.Random(0), 10), strict=True)
    examples = [{"context": context, "candidates": candidates} for context, candidates in groups]
    for expected, actual in zip(*(ranker.predict(examples) for ranker in rankers), strict=True):
        assert actual.scores == pytest.approx(expected.scores, abs=1e-3) and actual.pivots == expected.pivots
    for writer, reader in (rankers, rankers[::-1]):
        ReplyBank(writer, ENTRIES).save(tmp_path / "replies.bank")
        assert len(ReplyBank.load(tmp_path / "replies.bank", reader)) == len(ENTRIES)


@pytest.mark.skipif(platform.system() != "Linux" or platform.machine() != "x86_64", reason="it needs x86 and /proc")
def test_quantize_matches_default_ranker_and_releases_file(wide_model, tmp_path):
    wide_model.save_pretrained(tmp_path)
    bank = ReplyBank(Ranker.from_pretrained(tmp_path, device="cpu"), ENTRIES)
    bank.save(tmp_path / "replies.bank")
    expected = bank.vectors.numpy()
    directory = shutil.copytree(tmp_path, tmp_path / "copy")
    model = load_standalone_model(directory)
    model.quantize()
    assert str(directory) not in Path("/proc/self/maps").read_text()
    ranker = Ranker(model)
    assert ranker.encode_replies([entry.text for entry in bank.entries]) == pytest.approx(expected, abs=5e-3)
    assert ReplyBank.load(tmp_path / "replies.bank", ranker).suggest(["hello"], threshold=0)


@pytest.mark.parametrize("settings", [{"layout": "joint"}, {"model_type": "modernbert"}])
def test_load_standalone_model_skips_other_architectures(make_model, tmp_path, settings):
    make_model(**settings).save_pretrained(tmp_path)
    assert load_standalone_model(tmp_path) is None


@pytest.mark.parametrize("filename", ["config.json", "model.safetensors", "processor_config.json"])
def test_load_standalone_model_skips_damaged_checkpoint(checkpoint, tmp_path, filename):
    shutil.copytree(checkpoint, tmp_path, dirs_exist_ok=True)
    (tmp_path / filename).write_text("{")
    assert load_standalone_model(tmp_path) is None


@pytest.mark.parametrize("is_standalone", [True, False])
def test_suggest_command_imports_model_code_only_if_needed(wide_model, make_model, tmp_path, is_standalone):
    (wide_model if is_standalone else make_model("modernbert")).save_pretrained(tmp_path)
    bank = ReplyBank(Ranker.from_pretrained(tmp_path, device="cpu"), ENTRIES)
    bank.fit(list(generate_chats(30, seed=0)))
    bank.save(tmp_path / "replies.bank")
    command = [sys.executable, "-c", SUGGEST_SCRIPT, tmp_path, tmp_path / "replies.bank"]
    output, module_names = subprocess.check_output(command, text=True).splitlines()
    assert json.loads(output)["suggestions"][0]["id"] == bank.suggest(["hello"], threshold=0)[0]["id"]
    assert module_names == "" if is_standalone else "transformers.modeling_utils" in module_names
