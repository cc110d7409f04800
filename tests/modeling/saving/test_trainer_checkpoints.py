from rejoinder.modeling.saving.trainer_checkpoints import list_trainer_checkpoints


def test_list_trainer_checkpoints_sorts_by_step_and_skips_other_names(tmp_path):
    for name in ("checkpoint-10", "checkpoint-9", "checkpoint-best", "checkpoint-3.bak", "old-checkpoint-1"):
        (tmp_path / name).mkdir()
    assert list_trainer_checkpoints(tmp_path) == [tmp_path / "checkpoint-9", tmp_path / "checkpoint-10"]
    assert list_trainer_checkpoints(tmp_path / "missing") == []
