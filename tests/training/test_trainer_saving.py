"""Uploads during and after training, with `DialogueTrainer` and with the stock `Trainer`."""

from pathlib import PurePosixPath

import pytest
from datasets import Dataset
from huggingface_hub import ModelCard
from transformers import Trainer, TrainingArguments

from rejoinder import DialogueTrainer, KPRForMultipleChoice, Ranker, with_lora
from tests import HUB
from tests.helpers.hub_server import DROP_CONNECTION, Repository

ROW = {"context": ["no hot water"], "candidates": ["yes", "the bank"], "label": 0}


@pytest.fixture
def make_arguments(tmp_path):
    options = {"max_steps": 2, "save_steps": 1, "push_to_hub": True, "hub_model_id": "me/model", "use_cpu": True}
    return lambda **overrides: TrainingArguments(tmp_path, **options | overrides)


@pytest.mark.parametrize("variant", ["processing_class", "checkpoint", "all_checkpoints", "lora"])
def test_stock_trainer_does_not_upload_private_triples(hub, make_kpr, make_arguments, variant):
    model = make_kpr()
    uses_processor = variant in ("processing_class", "lora")
    trainer = Trainer(
        with_lora(model, rank=2) if variant == "lora" else model,
        make_arguments(hub_strategy="every_save" if uses_processor else variant),
        model.processor.collate,
        Dataset.from_list([ROW | {"question": "why"}]),
        processing_class=model.processor if uses_processor else None,
    )
    trainer.train()
    trainer.push_to_hub()
    filenames = {PurePosixPath(path).name for path in hub["me/model"].files}
    assert filenames & {"model.safetensors", "adapter_model.safetensors"}
    assert not filenames & {"knowledge.json", "knowledge.safetensors", "training_args.bin"}


@pytest.mark.parametrize("variant", ["checkpoint", "all_checkpoints", "lora"])
def test_stock_trainer_does_not_upload_private_triples_after_failed_commit(
    hub, make_kpr, make_arguments, tmp_path, knowledge, variant
):
    model = make_kpr()
    trainer = Trainer(
        with_lora(model, rank=2) if variant == "lora" else model,
        make_arguments(hub_strategy="checkpoint" if variant == "lora" else variant, max_steps=1),
        model.processor.collate,
        Dataset.from_list([ROW | {"question": "why"}]),
        processing_class=None if variant == "checkpoint" else model.processor,
    )
    with HUB.inject_fault("/commit/", 400, count=1):
        trainer.train()
    files = hub["me/model"].files
    assert ".gitignore" not in files and any(path.endswith("/trainer_state.json") for path in files)
    assert not [path for path in files if "knowledge." in path]
    assert type(model.processor).from_pretrained(tmp_path / "checkpoint-1").retriever.knowledge[0] == knowledge[0]
    if variant != "lora":
        assert KPRForMultipleChoice.from_pretrained(tmp_path / "checkpoint-1").config.use_knowledge


@pytest.mark.parametrize("strategy", ["checkpoint", "all_checkpoints"])
def test_trainer_rejects_hub_strategy_that_uploads_pickles(hub, make_model, make_arguments, strategy):
    with pytest.raises(ValueError, match="hub_strategy"):
        DialogueTrainer(make_model(), make_arguments(hub_strategy=strategy))
    assert not hub


def test_trainer_requires_share_knowledge_before_creating_repository(hub, make_kpr, make_arguments):
    with pytest.raises(ValueError, match="share_knowledge"):
        DialogueTrainer(make_kpr(), make_arguments())
    assert not hub


def test_trainer_rejects_public_repository_before_training(hub, make_model, make_arguments):
    hub["me/model"] = Repository(private=False)
    with pytest.raises(ValueError, match="is public"):
        DialogueTrainer(make_model(), make_arguments())
    DialogueTrainer(make_model(), make_arguments(hub_private_repo=False)).push_to_hub()
    assert "model.safetensors" in hub["me/model"].files


@pytest.mark.parametrize("response", [503, DROP_CONNECTION])
def test_train_continues_after_failed_upload(hub, make_model, make_arguments, tmp_path, caplog, response):
    trainer = DialogueTrainer(make_model(), make_arguments(), train_dataset=Dataset.from_list([ROW]))
    with HUB.inject_fault("/commit/", response, count=1):
        trainer.train()
    assert hub["me/model"].commit_messages == ["Training in progress, step 2"]
    assert "upload at step 1 failed" in caplog.text
    with HUB.inject_fault("/commit/", response), pytest.raises(OSError):
        trainer.save_model()
    assert Ranker.from_pretrained(tmp_path)


def test_trainer_push_to_hub_adds_card_metadata(hub, make_model, make_arguments):
    trainer = DialogueTrainer(make_model(), make_arguments())
    trainer.push_to_hub(tags="support", license="mit", language="en", finetuned_from="/local/path")
    trainer.push_to_hub(tags=["boilers"])
    card = ModelCard(hub["me/model"].files["README.md"].decode())
    assert {"support", "boilers", "pods"} <= set(card.data.tags)
    assert (card.data.license, card.data.language) == ("mit", "en") and "/local/path" not in card.content
