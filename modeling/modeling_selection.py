"""The base class of the two response selection models, which adds the self-supervised tasks."""

from torch import Tensor

from ..configuration.configuration_base import DialogueConfig
from ..configuration.configuration_selection import SelectionConfig
from .devices import to_host
from .encoding.base_encoder import Encoder
from .encoding.encoder import DialogueEncoder
from .modeling_base import DialoguePreTrainedModel
from .modeling_loading import ModelSource
from .objectives.tasks import MARKERS, ManipulationTasks, TaskBatch, TaskResult


class SelectionPreTrainedModel(DialoguePreTrainedModel):
    """A dialogue model with a head for each enabled task: utterance insertion, deletion and search."""

    config_class: type[SelectionConfig] = SelectionConfig

    def __init__(self, config: SelectionConfig, encoder_class: type[Encoder] = DialogueEncoder) -> None:
        super().__init__(config, encoder_class)
        self.tasks = ManipulationTasks(config)

    @property
    def marker_tokens(self) -> list[str]:
        return [MARKERS[task] for task in self.config.task_weights]

    def compute_auxiliary_losses(self, tasks: dict[str, TaskBatch] | None) -> dict[str, TaskResult]:
        """Run the self-supervised tasks.

        Args:
            tasks: From `DialogueCollator`, the `(examples, length)` tensors of each task.

        Returns:
            The scalar loss and accuracy counts of each task that has examples.
        """
        return self.tasks(self.encoder, to_host(tasks))

    def mark_as_trained(self) -> None:
        super().mark_as_trained()
        self.config.head_trained = self.config.trains_selection
        if self.config.trains_selection and self.config.echo_rate > 0:
            self.config.trained_on_echoes = True

    @classmethod
    def _get_initial_weights(cls, source: ModelSource, config: DialogueConfig) -> dict[str, Tensor]:
        weights = super()._get_initial_weights(source, config)
        if hasattr(source.model, "tasks"):
            weights |= source.model.tasks.state_dict(prefix="tasks.")
            config.trained_on_echoes = source.config.trained_on_echoes
        return weights
