from dataclasses import replace

import pytest
from huggingface_hub import upload_folder

from rejoinder import KPRForMultipleChoice
from rejoinder.knowledge.building import load_knowledge
from tests.helpers.hub_server import Repository


def load_credit(directory, **options):
    return KPRForMultipleChoice.from_pretrained(directory, **options).processor.retriever.knowledge.credit


def test_trainer_checkpoint_loads_private_triples_after_rename(make_kpr, knowledge, tmp_path):
    make_kpr(knowledge=replace(knowledge, credit="first")).save_pretrained(tmp_path / "checkpoint-1")
    directory = (tmp_path / "checkpoint-1").rename(tmp_path / "best")
    assert load_credit(directory) == load_credit(tmp_path, subfolder="best") == "first"
    assert load_knowledge(directory).credit == "first"
    make_kpr(knowledge=replace(knowledge, credit="second")).save_pretrained(directory)
    assert load_credit(directory) == "second"


def test_overwritten_trainer_checkpoint_uploads_no_earlier_triples(hub, make_kpr, knowledge, tmp_path):
    make_kpr().save_pretrained(tmp_path / "earlier")
    directory = (tmp_path / "earlier").rename(tmp_path / "checkpoint-1")
    make_kpr(knowledge=replace(knowledge, credit="second")).save_pretrained(directory)
    hub["me/kpr"] = Repository(private=False)
    upload_folder(repo_id="me/kpr", folder_path=directory, path_in_repo="nested")
    assert "nested/config.json" in hub["me/kpr"].files
    assert not [path for path in hub["me/kpr"].files if "knowledge." in path]
    assert load_credit(directory) == "second"


@pytest.mark.parametrize("share_knowledge", [False, True])
def test_save_pretrained_uploads_trainer_checkpoint_triples_on_request(hub, make_kpr, tmp_path, share_knowledge):
    make_kpr().save_pretrained(tmp_path / "checkpoint-1", push_to_hub=True, share_knowledge=share_knowledge)
    assert ("knowledge.json" in hub["me/checkpoint-1"].files) == share_knowledge
