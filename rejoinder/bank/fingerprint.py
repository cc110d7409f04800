"""The fingerprint that ties a bank to the model that encoded its entries."""

import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from ..modeling.modeling_base import DialoguePreTrainedModel

_SAMPLES_PER_TENSOR = 16
_TOKENIZER_PROBE = "Hello, Señor! Order #42 isn't HERE."  # shows lower-casing and accent stripping
_MAX_PROBE_TOKENS = 64
_REMEDY = "use that model, or run `rejoinder bank refit`"
# Fields that cannot change a score, beside the dropout rates. Every other field counts, so a new one is covered.
_NON_SCORING_FIELDS = frozenset(
    """base_model builtin_digest continuation_rate crop_rate deletion_weight duplicate_threshold echo_rate
    encoder_config format_version gather_negatives generator_config head_trained in_batch_exponent in_batch_negatives
    initializer_range insertion_weight negatives_per_group nudge_rate num_negatives pretraining_credits refusal_rate
    restatement_threshold same_conversation_weight search_weight sentence_encoder split_rate task_pooling
    trained_on_echoes training_report use_cache window_size""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class ModelFingerprint:
    """What determines a model's scores. Floating-point tensors are sampled, so that every dtype of a model matches.

    Attributes:
        weights: `(num_samples,)` values of the parameters, in name order.
        settings: The values of the config, the encoder's config and the processor.
        buffers: `(num_samples,)` values of the persistent floating-point buffers.
        digests: Hashes of the tokenizer and of each persistent integer buffer, such as the token counts.
        is_complete: False if it came from a bank of format 1 or 2, which has `weights` and some `settings` only.
    """

    weights: Tensor
    settings: dict[str, Any]
    buffers: Tensor = field(default_factory=lambda: torch.empty(0))
    digests: dict[str, str] = field(default_factory=dict)
    is_complete: bool = True

    @classmethod
    def from_model(cls, model: DialoguePreTrainedModel, tokenizer_digest: str | None = None) -> Self:
        """Compute the fingerprint of `model` and its processor, whose `tokenizer_digest` is computed unless given."""
        return cls(
            weights=_sample_tensors(dict(model.named_parameters())),
            settings=_get_settings(model),
            buffers=_sample_tensors(_get_buffers(model, is_floating_point=True)),
            digests=_hash_integer_buffers(model) | {"tokenizer": tokenizer_digest or _hash_tokenizer(model)},
        )

    def check_model(self, model: DialoguePreTrainedModel, tokenizer_digest: str | None = None) -> None:
        """Raise `ValueError` if `model` scores differently from the model that has this fingerprint.

        Args:
            model: The model to compare.
            tokenizer_digest: That of `model`, if it is known. Hashing a large vocabulary is slow.
        """
        self.check_fingerprint(self.from_model(model, tokenizer_digest), model)

    def check_fingerprint(self, actual: Self, model: DialoguePreTrainedModel) -> None:
        """As `check_model`, given the `actual` fingerprint of `model`."""
        if not _is_close(actual.weights, self.weights):
            raise ValueError(f"this bank was built with another model: {_REMEDY}")
        # A setting that a later release added had its default value. One that it removed is ignored.
        expected = (_get_default_settings(model) if self.is_complete else {}) | self.settings
        if not self.is_complete and getattr(model.config, "sentence_encoder", False):
            # An untrained encoder has no stored limit, and format 2 had a lower default. The stored vectors stay valid.
            expected.pop("max_reply_length", None)
        for name, value in actual.settings.items():
            if expected.get(name, value) != value:
                raise ValueError(f"this bank was built with {name}={expected[name]!r}, not {value!r}: {_REMEDY}")
        if not self.is_complete:
            return
        if not _is_close(actual.buffers, self.buffers):
            raise ValueError(f"this bank was built with another model, whose buffers differ: {_REMEDY}")
        for name, value in actual.digests.items():
            if self.digests.get(name, value) != value:
                raise ValueError(f"this bank was built with another model, whose {name} differs: {_REMEDY}")


def _sample_tensors(tensors: Mapping[str, Tensor]) -> Tensor:
    """`(num_samples,)` evenly spaced float32 values of each tensor, in name order."""
    flattened = (tensors[name].detach().flatten() for name in sorted(tensors))
    samples = [tensor[:: len(tensor) // _SAMPLES_PER_TENSOR + 1].float().cpu() for tensor in flattened]
    return torch.cat([torch.empty(0), *samples])


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    """Whether two `(num_samples,)` tensors differ only by rounding to bfloat16."""
    return actual.shape == expected.shape and actual.allclose(expected, torch.finfo(torch.bfloat16).eps, 1e-7)


def _get_buffers(model: DialoguePreTrainedModel, is_floating_point: bool) -> dict[str, Tensor]:
    """The buffers that a checkpoint stores, by name. The others are derived from the config."""
    persistent_names = model.state_dict().keys()
    return {
        name: buffer
        for name, buffer in model.named_buffers()
        if name in persistent_names and buffer.is_floating_point() == is_floating_point
    }


def _hash_integer_buffers(model: DialoguePreTrainedModel) -> dict[str, str]:
    buffers = _get_buffers(model, is_floating_point=False)
    return {name: hashlib.sha256(buffer.cpu().numpy().tobytes()).hexdigest() for name, buffer in buffers.items()}


def _hash_tokenizer(model: DialoguePreTrainedModel) -> str:
    vocabulary = sorted(model.processor.tokenizer.get_vocab().items())
    probe_ids = model.processor.tokenize([_TOKENIZER_PROBE], _MAX_PROBE_TOKENS)[_TOKENIZER_PROBE]
    return hashlib.sha256(json.dumps([vocabulary, probe_ids]).encode()).hexdigest()


def _get_settings(model: DialoguePreTrainedModel) -> dict[str, Any]:
    config = model.config
    settings = {name: getattr(config, name) for name in _get_scoring_fields(config)}
    settings["encoder_config"] = {
        name: getattr(config.encoder_config, name) for name in _get_scoring_fields(config.encoder_config)
    }
    settings |= {
        parameter.name: getattr(model.processor, parameter.name) for parameter in _get_processor_arguments(model)
    }
    return _flatten_settings(settings)


def _get_default_settings(model: DialoguePreTrainedModel) -> dict[str, Any]:
    """Without the defaults that are `None`, which loading may replace with a derived value."""
    defaults = {name: getattr(type(model.config), name, None) for name in _get_scoring_fields(model.config)}
    defaults |= {parameter.name: parameter.default for parameter in _get_processor_arguments(model)}
    return {name: value for name, value in _flatten_settings(defaults).items() if value is not None}


def _get_scoring_fields(config: PreTrainedConfig) -> Iterator[str]:
    excluded = _NON_SCORING_FIELDS | PreTrainedConfig.__dataclass_fields__.keys()
    return (item.name for item in fields(config) if item.name not in excluded and "dropout" not in item.name)


def _get_processor_arguments(model: DialoguePreTrainedModel) -> Iterable[inspect.Parameter]:
    """The processor's constructor arguments after the tokenizer."""
    return list(inspect.signature(type(model.processor)).parameters.values())[1:]


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """JSON values under dotted names, so that a nested dict may gain keys too."""
    flattened: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flattened |= _flatten_settings(value, f"{prefix}{name}.")
        else:
            flattened[f"{prefix}{name}"] = json.loads(json.dumps(value, default=str))
    return flattened
