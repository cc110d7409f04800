"""A PoDS checkpoint for inference without `PreTrainedModel`, whose import takes seconds and hundreds of megabytes."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..configuration.configuration_pods import PoDSConfig
from ..export.bert_encoder import BertTurnEncoder, create_int8_encoder, has_bert_encoder
from ..modeling.layers import LRScaledLinear
from ..modeling.matching.turn_scorer import TurnScorer
from ..modeling.modeling_base import DialoguePreTrainedModel
from ..modeling.pods.pods_interface import PoDSInputs, PoDSOutput
from ..modeling.pods.turn_model import TurnMatchingModel
from ..modeling.processing.processing_dialogue import DialogueProcessor
from ..modeling.processing.processor_setup import configure_processor
from ..modeling.saving.weight_checks import check_finite_weights

logger = logging.getLogger(__name__)

_TRANSFORMER_PREFIX = "encoder.transformer."


class StandaloneModel(nn.Module):
    """The part of `PoDSForResponseSelection` that `Ranker` and `ReplyBank` use: `turns`, BERT, and the CPU.

    Its config, processor, scorer and parameter names are that class's, so it opens the same banks.

    Args:
        config: A config for which `has_bert_encoder` is true.
        weights: The checkpoint's tensors.
        processor: The checkpoint's processor.
    """

    device = torch.device("cpu")
    dtype = torch.float32
    training_revision = 0

    def __init__(self, config: PoDSConfig, weights: Mapping[str, Tensor], processor: DialogueProcessor) -> None:
        super().__init__()
        self.config = config
        self.similarity_scale = config.similarity_scale
        transformer = nn.Module()
        for name, weight in weights.items():
            if name.startswith(_TRANSFORMER_PREFIX):
                _add_parameter(transformer, name.removeprefix(_TRANSFORMER_PREFIX), weight)
        with torch.random.fork_rng([]):
            salience = LRScaledLinear(config.encoder_config.hidden_size, 2, config.get_lr_multiplier("salience"))
            self.encoder = BertTurnEncoder(config, transformer, salience)
            self.scorer = TurnScorer(config)
        # Only the transformer's weights stay views of the file. Copying one of them onto itself does nothing.
        self.load_state_dict(weights)
        self.processor = configure_processor(processor, {}, config, self.encoder.max_positions)
        self.eval().requires_grad_(False)

    def quantize(self) -> None:
        """Switch to the int8 encoder if there is one, and release the checkpoint's memory-mapped file."""
        if (encoder := create_int8_encoder(cast("DialoguePreTrainedModel", self))) is None:
            return
        self.encoder = encoder
        encoder.transformer.half()  # Only the word embeddings and a bank's fingerprint still read these weights.

    def forward(
        self, context: dict[str, Tensor], candidates: dict[str, Tensor], texts: dict[str, Tensor], output_pivots: bool
    ) -> PoDSOutput:
        """Return what `PoDSForResponseSelection.forward` does for a batch of `TURN_BATCH_SCHEMA` without labels."""
        inputs = PoDSInputs(context, candidates, None, None, output_pivots, False, False, is_single_pair=False)
        return TurnMatchingModel(self).forward(inputs, texts)


def load_standalone_model(directory: Path) -> StandaloneModel | None:
    """Load a local checkpoint, or return `None` if it needs `from_pretrained`, also to diagnose a damaged file."""
    try:
        settings: dict[str, Any] = json.loads((directory / "config.json").read_bytes())
        if settings["architectures"] != ["PoDSForResponseSelection"]:
            return None
        config = PoDSConfig.from_dict(settings)
        if not has_bert_encoder(config) or not (directory / "processor_config.json").is_file():
            return None
        weights = {
            name: weight.float() if weight.is_floating_point() else weight
            for name, weight in load_file(directory / "model.safetensors").items()
        }
        model = StandaloneModel(config, weights, DialogueProcessor.from_pretrained(directory))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        logger.debug("%s doesn't load as a standalone model: %r", directory, error)
        return None
    check_finite_weights(model, directory)
    return model


def _add_parameter(module: nn.Module, name: str, weight: Tensor) -> None:
    """Register `weight`, of any shape, under the dotted `name`, with empty modules for the levels between."""
    *module_names, parameter_name = name.split(".")
    for module_name in module_names:
        if not hasattr(module, module_name):
            module.add_module(module_name, nn.Module())
        module = getattr(module, module_name)
    module.register_parameter(parameter_name, nn.Parameter(weight, requires_grad=False))
