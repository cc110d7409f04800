"""Settings that every dialogue model shares."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, ClassVar

from transformers import CONFIG_MAPPING, AutoConfig, BertConfig, PreTrainedConfig

# Version 2 added the `turns` layout, and version 3 chunked texts. Older versions load unchanged.
FORMAT_VERSION = 3
MIN_INT8_FORMAT_VERSION = 3  # Older checkpoints keep their scores, so they don't run in int8 by default.
# Config fields that loading and training set. They are not command-line flags.
RECORDED_FIELDS = (
    "encoder_config",
    "generator_config",
    "base_model",
    "pretraining_credits",
    "builtin_digest",
    "training_report",
    "head_trained",
    "sentence_encoder",
    "trained_on_echoes",
    "lr_multipliers",
    "format_version",
)
# Encoders that take custom positions and route attention through `AttentionInterface`. Others run on padded batches.
PACKABLE_ENCODERS = ("albert", "bert", "camembert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta")
# Decoders whose layers all take one 4D mask, so that the `turns` layout can put several texts in a row.
PACKABLE_DECODERS = ("llama", "qwen2", "qwen3")

# Maps a setting that a layout ignores to the values that still describe that layout correctly.
InapplicableSettings = dict[str, tuple[object, ...]]

_TURN_PROCESSOR_SETTINGS: InapplicableSettings = {
    "max_turns": (None,),
    "max_chunk_length": (None,),
    "pack_turns": (),
    "pooling": (),
    "prompt": ("",),
}
_MINILM_SIZE = 384 * 6


class DialogueConfig(PreTrainedConfig):
    """The encoder's config and the dialogue features that are added to its input.

    Args:
        encoder_config: The config of the wrapped encoder.
        encoder_dropout: Replaces every dropout rate of the encoder; `None` keeps them.
        turn_embeddings: Add learned embeddings of each turn's speaker and age to its tokens.
        overlap_embeddings: If a reply attends to the context, add learned embeddings to the tokens that it repeats.
        reply_first: If context and reply form one sequence, put the reply first.
        base_model: The Hub name of the model that this one was initialized from. Local paths are not stored.
        pretraining_credits: A line for each corpus that a built-in model, or its descendant, was pre-trained on.
        builtin_digest: Identifies the weights of a built-in model. Training clears it.
        training_report: The dataset size, settings and results for the model card. Further training clears it.
        head_trained: Whether the head has been trained. `Ranker` and `Reader` reject an untrained head.
    """

    sub_configs = {"encoder_config": AutoConfig}
    answers_questions: ClassVar[bool] = False
    head_settings: ClassVar[tuple[str, ...]] = ()  # Changing one of these invalidates a trained head.

    encoder_config: Any = None
    encoder_dropout: float | None = 0.0
    turn_embeddings: bool = True
    overlap_embeddings: bool = True
    reply_first: bool = False
    base_model: str | None = None
    pretraining_credits: list[str] | None = None
    builtin_digest: str | None = None
    training_report: Any = None
    head_trained: bool = False
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.encoder_config is None:
            self.encoder_config = BertConfig()
        elif isinstance(self.encoder_config, dict):
            self.encoder_config = AutoConfig.for_model(**self.encoder_config)
        self.check_settings()
        super().__post_init__(**kwargs)

    @property
    def relative_size(self) -> float:
        """The encoder's width times its depth, relative to a six-layer MiniLM, and at least 1."""
        return max(1.0, self.encoder_config.hidden_size * self.encoder_config.num_hidden_layers / _MINILM_SIZE)

    def settings(self) -> dict[str, Any]:
        """Return the fields that a user can set. The code stored in checkpoints has this method under this name."""
        excluded_names = {*PreTrainedConfig.__dataclass_fields__, *RECORDED_FIELDS}
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name not in excluded_names}

    def check_settings(self) -> None:
        """Raise `ValueError` for an invalid setting. Models call it too, because settings can change after init."""
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"this checkpoint has format version {self.format_version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade rejoinder"
            )
        if getattr(self.encoder_config, "is_encoder_decoder", False):
            raise ValueError(
                f"{self.encoder_config.model_type} is an encoder-decoder model, which is not supported: use an encoder "
                "such as BERT or, in the `turns` layout, a decoder such as Llama"
            )

    def check_overrides(self, overrides: Mapping[str, Any]) -> None:
        """Raise `ValueError` if the layout would ignore a setting that the user passed.

        Args:
            overrides: Config and processor settings by name. Other keys are skipped.
        """
        for name, allowed_values in self._get_inapplicable_settings().items():
            if name in overrides and overrides[name] not in allowed_values:
                alternative = "separate, shared or joint" if self.layout == "turns" else "turns (PoDS only)"
                raise ValueError(
                    f"{name}={overrides[name]!r} doesn't apply to the `{self.layout}` layout: remove it, or set "
                    f"layout (--layout) to {alternative}"
                )

    def _get_inapplicable_settings(self) -> InapplicableSettings:
        return _TURN_PROCESSOR_SETTINGS

    def _check_layout(self, layouts: Collection[str]) -> None:
        self._check_choice("layout", layouts)
        model_type = self.encoder_config.model_type
        if vars(self)["layout"] == "shared" and model_type not in PACKABLE_ENCODERS:
            warnings.warn(f"{model_type} encoders can't share a context, so the layout is `joint`", stacklevel=3)
            self.layout: Any = "joint"

    def _check_choice(self, name: str, choices: Collection[str | None]) -> None:
        if getattr(self, name) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {getattr(self, name)!r}")

    def _check_range(self, name: str, minimum: float, maximum: float = float("inf")) -> None:
        if not minimum <= getattr(self, name) <= maximum:
            raise ValueError(f"{name} must be between {minimum} and {maximum}, not {getattr(self, name)!r}")


def is_dialogue_config(config: PreTrainedConfig) -> bool:
    """Test by attribute, because the code stored in a checkpoint defines separate classes."""
    return hasattr(config, "head_trained")


def register_config(config_class: type[DialogueConfig]) -> None:
    """Register `config_class` with `AutoConfig`. A checkpoint's copy never replaces the package's class."""
    if __name__.startswith("rejoinder.") or config_class.model_type not in CONFIG_MAPPING:
        AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
