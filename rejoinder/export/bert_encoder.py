"""An inference-only `TurnEncoder` for the BERT architecture, in fp32 or int8."""

import logging

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..configuration.configuration_base import MIN_INT8_FORMAT_VERSION
from ..configuration.configuration_pods import PoDSConfig
from ..hardware import has_int8_kernels
from ..modeling.encoding.turn_encoder import TurnEncoder
from ..modeling.encoding.unpadded import UnpaddedPack
from ..modeling.layers import LRScaledLinear
from ..modeling.modeling_base import DialoguePreTrainedModel
from .bert_layers import Affine, BertLayer, FloatLinear, PackedInt8Linear
from .functions import ENCODE_TEXTS

logger = logging.getLogger(__name__)

_ROBERTA_TYPES = ("camembert", "roberta", "xlm-roberta")
_MIN_INT8_HIDDEN_SIZE = 128  # In a narrower encoder, quantizing the inputs costs more than the products save.
_PROBE_TEXTS = ("Hi, my order #4182 still hasn't arrived.", "I'm sorry! Could you confirm your address?")
_MIN_PROBE_COSINE = 0.99


class BertTurnEncoder(TurnEncoder):
    """Computes what `TurnEncoder.forward` does, on the CPU, without gradients and without transformers' model code.

    Args:
        config: A config for which `has_bert_encoder` is true.
        transformer: Any module with the parameters of `BertModel`. It is never called.
        salience: The attention pooling.
        is_quantized: Whether the layers multiply in int8.
    """

    max_pack_tokens = 256  # Larger activations fragment a server's heap.

    def __init__(
        self,
        config: PoDSConfig,
        transformer: nn.Module,
        salience: LRScaledLinear,
        is_quantized: bool = False,
    ) -> None:
        nn.Module.__init__(self)  # The base classes would build a transformers model.
        self.transformer = transformer
        self.salience = salience
        encoder_config = config.encoder_config
        weights = transformer.state_dict()
        self._epsilon = encoder_config.layer_norm_eps
        self.is_quantized = is_quantized
        create_linear = PackedInt8Linear if is_quantized else FloatLinear
        self.layers = [
            BertLayer(weights, index, encoder_config, create_linear)
            for index in range(encoder_config.num_hidden_layers)
        ]
        first_position = encoder_config.pad_token_id + 1 if encoder_config.model_type in _ROBERTA_TYPES else 0
        self._position_embeddings = (
            weights["embeddings.position_embeddings.weight"][first_position:].float()
            + weights["embeddings.token_type_embeddings.weight"][0]
        )
        self.max_positions = len(self._position_embeddings)
        self._embedding_norm = Affine.from_state_dict(weights, "embeddings.LayerNorm").copy_as_float()

    def _encode_in_micro_batches(self, input_ids: Tensor, sequence_ids: Tensor) -> Tensor:
        """Return the `(rows, tokens, hidden_size)` final states."""
        words = F.embedding(input_ids, self.transformer.get_parameter("embeddings.word_embeddings.weight"))
        # The rounding makes the int8 vectors the same whether the table is kept in fp32 or in fp16.
        return self._encode_unpadded(words.half().float() if self.is_quantized else words, sequence_ids)

    def _run_pack(self, inputs_embeds: Tensor, pack: UnpaddedPack) -> Tensor:
        states = inputs_embeds + self._position_embeddings[pack.positions]
        states = torch.layer_norm(states, states.shape[1:], *self._embedding_norm, self._epsilon)
        for layer in self.layers:
            states = layer(states, pack)
        return states


def has_bert_encoder(config: PoDSConfig) -> bool:
    """Whether `BertTurnEncoder` can run a model with this config."""
    encoder_config = config.encoder_config
    return (
        config.layout == "turns"
        and encoder_config.model_type in ("bert", *_ROBERTA_TYPES)
        and encoder_config.hidden_act == "gelu"
        and not encoder_config.is_decoder
    )


@torch.inference_mode()
def create_int8_encoder(model: DialoguePreTrainedModel) -> BertTurnEncoder | None:
    """Return an int8 version of `model.encoder`, or `None` if there is none that gives nearly the same vectors."""
    if isinstance(model.encoder, BertTurnEncoder) and model.encoder.is_quantized:
        return model.encoder
    if not _supports_int8(model):
        return None
    encoder = BertTurnEncoder(model.config, model.encoder.transformer, model.encoder.salience, is_quantized=True)
    batch = {"texts": model.processor.prepare_texts(_PROBE_TEXTS, round_shapes=False)}
    actual, expected = (ENCODE_TEXTS.compute(module, batch)["vectors"] for module in (encoder, model.encoder))
    if not (cosine := float((actual * expected).sum(-1).min())) >= _MIN_PROBE_COSINE:
        logger.info("the encoder isn't quantized, because its int8 vectors have a cosine of only %.3f", cosine)
        return None
    return encoder


def _supports_int8(model: DialoguePreTrainedModel) -> bool:
    if model.device.type != "cpu" or not has_int8_kernels() or model.config.format_version < MIN_INT8_FORMAT_VERSION:
        return False
    # A subclass can compute something else, and an adapter renames the weights.
    if type(model.encoder) not in (TurnEncoder, BertTurnEncoder) or hasattr(model, "peft_config"):
        return False
    return has_bert_encoder(model.config) and model.config.encoder_config.hidden_size >= _MIN_INT8_HIDDEN_SIZE
