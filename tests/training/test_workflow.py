from unittest import mock

from rejoinder import SAMPLE_PATH, train_model
from rejoinder.training import workflow


def test_train_model_reads_encoder_config_once(encoders, tmp_path):
    with mock.patch.object(workflow, "read_config", wraps=workflow.read_config) as read_config:
        train_model(SAMPLE_PATH, tmp_path, encoder=encoders("bert"), holdout=0, training_settings={"max_steps": 1})
    read_config.assert_called_once_with(encoders("bert"))
