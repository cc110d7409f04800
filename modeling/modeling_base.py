"""The base class of every dialogue model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoProcessor
from transformers import initialization as init

from ..configuration.configuration_base import DialogueConfig
from .devices import to_host
from .encoding.base_encoder import Encoder
from .encoding.encoder import DialogueEncoder, FeatureEmbedding
from .encoding.sequences import Sequences, join_pairs
from .layers import LRScaledLinear
from .matching.candidate_pairs import Pairs
from .modeling_loading import LoadingMixin
from .outputs import DialogueOutput
from .processing.batches import Batch
from .processing.processing_dialogue import DialogueProcessor
from .processing.tokenized_pairs import PairParser, validate_pair_labels

DATA_PARALLEL_ERROR = (
    "there are several GPUs, and DataParallel would split these batches incorrectly: start with `accelerate launch "
    "--multi_gpu` and then your script or `-m rejoinder train …`, or set CUDA_VISIBLE_DEVICES=0"
)

_MARKER_NOISE_RATIO = 0.5  # relative to the standard deviation of the embeddings


class DialoguePreTrainedModel(LoadingMixin):
    """A model around a Hub encoder. It holds its `processor`, so that a saved checkpoint is complete.

    A training step only sets a flag. The config records the training when the model is next saved or put in evaluation
    mode, so checkpoints from any training loop count as trained.

    Args:
        config: The model's settings.
        encoder_class: The wrapper around the stock transformer.

    Attributes:
        training_revision: Increases whenever training is recorded.
    """

    auto_classes: ClassVar[tuple[Any, ...]] = (AutoModel,)
    base_model_prefix = "dialogue"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _supports_sdpa = True

    training_revision = 0
    _has_unrecorded_training = False
    _processor: DialogueProcessor | None = None
    _card: str | None = None  # the checkpoint's model card, until the weights are trained further

    def __init__(self, config: DialogueConfig, encoder_class: type[Encoder] = DialogueEncoder) -> None:
        config.check_settings()
        super().__init__(config)
        self.encoder: Any = encoder_class(config)

    def post_init(self) -> None:
        """Name the class of the encoder's layers, which FSDP shards."""
        layers = next(module for module in self.encoder.transformer.modules() if isinstance(module, nn.ModuleList))
        self._no_split_modules = {type(layers[0]).__name__}
        super().post_init()

    @property
    def processor(self) -> Any:
        """The instance of `processor_class` that builds this model's inputs."""
        if self._processor is None:
            name = self.processor_class.__name__
            raise ValueError(f"this model was built from a config alone: set model.processor = {name}(tokenizer)")
        return self._processor

    @processor.setter
    def processor(self, processor: DialogueProcessor) -> None:
        self._processor = processor

    @property
    def marker_tokens(self) -> list[str]:
        """The control tokens that the model adds to the vocabulary."""
        return []

    @classmethod
    def register_auto_classes(cls) -> None:
        """Make this the class that the Auto classes load for its config."""
        for auto_class in cls.auto_classes:
            auto_class.register(cls.config_class, cls, exist_ok=True)
        AutoProcessor.register(cls.config_class, cls.processor_class, exist_ok=True)

    def train(self, mode: bool = True) -> Self:
        if not mode and self._has_unrecorded_training:
            self.mark_as_trained()
        return super().train(mode)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        """Record any training, and save as `CheckpointMixin.save_pretrained` does."""
        if self._has_unrecorded_training:
            self.mark_as_trained()
        super().save_pretrained(*args, **kwargs)

    def mark_as_trained(self) -> None:
        """Record that the weights were trained, and discard the report and card of the earlier weights."""
        self.config.head_trained = True
        self.config.training_report = None
        self.config.builtin_digest = None
        self._card = None
        self._has_unrecorded_training = False
        self.training_revision += 1

    def clear_evaluation_results(self) -> None:
        """Remove the results from the training report, after a change that invalidates them."""
        if self.config.training_report:
            self.config.training_report = self.config.training_report | {"results": None}

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.transformer.get_input_embeddings()

    def set_input_embeddings(self, embeddings: nn.Module) -> None:
        self.encoder.transformer.set_input_embeddings(embeddings)

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        embeddings = self.encoder.transformer.resize_token_embeddings(*args, **kwargs)
        self.config.encoder_config.vocab_size = embeddings.num_embeddings
        return embeddings

    def compute_hidden_states(self, pairs: Pairs) -> tuple[Tensor, ...]:
        """Return each layer's `(rows, length, hidden_size)` states, with the rows that `DialogueOutput` describes."""
        return self.encoder.compute_hidden_states(self._get_encoder_inputs(pairs))

    def compute_attentions(self, pairs: Pairs) -> tuple[Tensor, ...]:
        """Return each layer's `(rows, num_heads, length, length)` probabilities, as `DialogueOutput` describes."""
        if self.config.layout != "shared":
            return self.encoder.compute_attentions(self._get_encoder_inputs(pairs))
        contexts = pairs.contexts[pairs.rows]
        sequences = contexts.concatenate(pairs.replies.with_overlaps(contexts)).compact()
        return self.encoder.compute_attentions(sequences, is_prefix_masked=True)

    def _get_encoder_inputs(self, pairs: Pairs) -> Sequences:
        if self.config.layout == "joint":
            return join_pairs(pairs.contexts[pairs.rows], pairs.replies, self.config.reply_first).compact()
        return pairs.contexts.split_turns() if self.config.layout == "utterance" else pairs.contexts

    def _should_output_hidden_states(self, output_hidden_states: bool | None) -> bool:
        return self.config.output_hidden_states if output_hidden_states is None else output_hidden_states

    def _should_output_attentions(self, output_attentions: bool | None) -> bool:
        return self.config.output_attentions if output_attentions is None else output_attentions

    def _resolve_inputs(
        self,
        context: dict[str, Tensor] | None,
        candidates: dict[str, Tensor] | None,
        labels: Tensor | None,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        token_type_ids: Tensor | None,
    ) -> tuple[Batch, Tensor | None]:
        """Convert either form of `forward`'s inputs to the processor's.

        Args:
            context: From the processor, or `None` with `input_ids`.
            candidates: From the processor, or `None` with `input_ids`.
            labels: As in `forward`.
            input_ids: A tokenizer's `(batch_size, length)` or `(batch_size, num_choices, length)` pairs.
            attention_mask: The shape of `input_ids`.
            token_type_ids: The shape of `input_ids`.

        Returns:
            The batch, with `context` and `candidates`, and the labels: `(batch_size, 1)` for single pairs.
        """
        if input_ids is None and isinstance(context, Mapping) and isinstance(candidates, Mapping):
            return Batch(context=context, candidates=candidates), labels
        if input_ids is None or context is not None or candidates is not None:
            raise ValueError(
                "pass either context and candidates from model.processor, or input_ids= from its tokenizer"
            )
        if self.config.layout == "turns":
            raise ValueError(
                "the `turns` layout encodes each turn alone, so it doesn't take input_ids: build the batch with "
                "model.processor, or initialize the model with layout='joint'"
            )
        reply_first = self.config.reply_first and self.config.layout == "joint"
        parser = PairParser(self.processor.tokenizer, self.processor.end_of_turn, reply_first)
        *tensors, labels = to_host((input_ids, attention_mask, token_type_ids, labels))
        batch = self.processor.prepare_pairs(parser.parse_batch(*tensors))
        return batch.to(self.device), None if labels is None else validate_pair_labels(labels, input_ids.shape[:-1])

    def _finalize_output[T: DialogueOutput](self, output: T) -> T:
        """In training, record the step, and connect every weight to the loss or, without one, to the logits."""
        if not self.training:
            return output
        if output.loss is not None:
            self._flag_training()
            return replace(output, loss=self._connect_weights(output.loss))
        if output.logits is None or not output.logits.requires_grad:
            return output
        # `Trainer` withholds the labels for `label_smoothing_factor` and `compute_loss_func`, and computes the loss.
        logits = self._connect_weights(output.logits)
        logits.register_hook(lambda _: self._flag_training())
        return replace(output, logits=logits)

    def _flag_training(self) -> None:
        self._has_unrecorded_training = True

    def _connect_weights(self, tensor: Tensor) -> Tensor:
        """Return `tensor`, with a zero gradient for every weight: DDP waits for the gradients of unused weights."""
        always_used_ids = {id(weight) for name, weight in self.encoder.named_parameters() if "pooler" not in name}
        weights = [weight for weight in self.parameters() if weight.requires_grad and id(weight) not in always_used_ids]
        return tensor + 0 * sum(weight.sum() for weight in weights)

    @torch.no_grad()
    def _initialize_marker_embeddings(self, first_marker_id: int) -> None:
        """Initialize new control tokens near `[SEP]`, which the encoder already treats as a boundary."""
        tokenizer = self.processor.tokenizer
        if len(tokenizer) == first_marker_id:
            return
        if len(tokenizer) > self.encoder.transformer.config.vocab_size:
            self.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        table = self.encoder.transformer.get_input_embeddings().weight
        markers = table[first_marker_id : len(tokenizer)]
        boundary_id = self.processor.pad_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
        markers.copy_(table[boundary_id] + _MARKER_NOISE_RATIO * table.std() * torch.randn_like(markers))

    def _replicate_for_data_parallel(self) -> None:
        raise ValueError(DATA_PARALLEL_ERROR)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, LRScaledLinear) and module.init_std:
            init.normal_(module.weight, std=module.init_std / module.lr_multiplier)
        elif isinstance(module, FeatureEmbedding | LRScaledLinear):
            init.zeros_(module.weight)
        elif isinstance(module, nn.GRU):
            for weight in module.parameters():
                init.uniform_(weight, -(module.hidden_size**-0.5), module.hidden_size**-0.5)
        else:
            super()._init_weights(module)
