"""`train_model`: a whole training run, from a data source to a saved checkpoint."""

import errno
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from traceback import walk_tb
from typing import Any

import torch
from transformers import AutoTokenizer, PreTrainedConfig, TrainerCallback, TrainingArguments, set_seed

from ..configuration.configuration_base import is_dialogue_config
from ..configuration.configuration_pods import PoDSConfig
from ..data.questions import by_dialogue
from ..data.sources import Source
from ..inference.ranker import Ranker
from ..inference.text_checks import check_dataset_texts
from ..knowledge.building import load_knowledge
from ..modeling.hub_files import resolve_checkpoint_name
from ..modeling.modeling_base import DialoguePreTrainedModel
from ..models import MODEL_CLASSES, read_config
from .distillation import DistillationTrainer
from .freezing import freeze_lower_layers
from .lora import with_lora
from .output_directory import find_resume_checkpoint
from .output_validation import check_output_directory
from .processes import once_per_machine
from .recipes import adapt_recipe_to_windows, choose_recipe, compute_default_learning_rate
from .settings import resolve_startup_settings, resolve_training_settings
from .trainer import DialogueTrainer
from .training_data import TrainingData

logger = logging.getLogger(__name__)


def train_model(
    train_source: Any,
    output_dir: str | os.PathLike[str],
    *,
    model_type: str = "pods",
    recipe_name: str = "default",
    encoder: str | None = None,
    eval_source: Any = None,
    holdout: float | None = None,
    knowledge: str | os.PathLike[str] | None = None,
    share_knowledge: bool | None = None,
    teacher: str | os.PathLike[str] | None = None,
    teacher_weight: float = 1.0,
    lora_rank: int | None = None,
    frozen_layers: int = 0,
    streaming: bool = False,
    model_settings: Mapping[str, Any] | None = None,
    training_settings: Mapping[str, Any] | None = None,
    read_options: Mapping[str, Any] | None = None,
    callbacks: Sequence[TrainerCallback] = (),
    log: Callable[[str], object] = logger.info,
) -> DialogueTrainer:
    """Train a model and save it, as `rejoinder train` does. All inputs are validated before anything is written.

    Args:
        train_source: Any source that `load_dialogues` takes.
        output_dir: A new or empty directory, or that of the run which `resume_from_checkpoint` continues.
        model_type: `pods`, `kpr` or `ums`.
        recipe_name: `default` or `paper`: the hyperparameters that apply unless they are overridden.
        encoder: A Hub encoder or a checkpoint. By default, the recipe's.
        eval_source: Validation data, which selects the best checkpoint.
        holdout: Instead of `eval_source`, the fraction of conversations to validate on. PoDS has a small one by
            default, which 0 disables.
        knowledge: For KPR, a built knowledge base or a file of triples.
        share_knowledge: Whether uploads include private triples.
        teacher: A PoDS or UMS checkpoint whose scores are distilled into the model, as in `DistillationTrainer`.
        teacher_weight: The weight of the distillation loss, relative to the model's own.
        lora_rank: Train low-rank adapters of this rank, and merge them at the end.
        frozen_layers: Freeze this many of the encoder's lowest layers, and its embeddings.
        streaming: Read `train_source` on demand. It requires `max_steps`.
        model_settings: Fields of the model's config and of its processor.
        training_settings: Fields of `TrainingArguments`, and `global_batch_size`.
        read_options: Fields of `ReadOptions`, for both sources.
        callbacks: Passed to the trainer.
        log: Receives the resolved recipe and status messages, in the main process only.

    Returns:
        The trainer, with the trained `model` and the run's `state`.
    """
    model_overrides = dict(model_settings or {})
    overrides = dict(training_settings or {})
    post_training = model_overrides.get("post_training", "electra" if "generator" in model_overrides else None)
    recipe = choose_recipe(model_type, recipe_name, post_training)
    model_kwargs = recipe.merge_model_settings(model_overrides)
    encoder = encoder or recipe.choose_encoder(model_kwargs)
    has_questions = MODEL_CLASSES[model_type].config_class.answers_questions
    if knowledge and not has_questions:
        raise ValueError(f"--knowledge is for --model kpr, not {model_type}")
    if teacher and (has_questions or model_kwargs.get("selection_weight") == 0):
        raise ValueError("--teacher is for a model that ranks replies: not kpr, and not with selection_weight=0")
    if not teacher and teacher_weight != 1:
        raise ValueError(f"teacher_weight={teacher_weight} has no effect without --teacher")
    if eval_source is not None and holdout is not None:
        raise ValueError("eval_source and holdout are mutually exclusive")
    if lora_rank and frozen_layers:
        raise ValueError("lora_rank and frozen_layers are mutually exclusive")

    # The other fields depend on the data, and reading it requires the seed and the process group.
    arguments = TrainingArguments(output_dir=os.fspath(output_dir), **resolve_startup_settings(overrides))
    if streaming and (arguments.max_steps <= 0 or holdout):
        raise ValueError("a stream has no known length, so --streaming needs --max-steps, and can't take --holdout")
    if not find_resume_checkpoint(output_dir, arguments.resume_from_checkpoint):
        check_output_directory(output_dir, allow_run_artifacts=bool(arguments.resume_from_checkpoint))
    encoder_config = read_config(encoder)
    teacher_ranker = Ranker.from_pretrained(teacher, device=arguments.device) if teacher else None

    data = TrainingData(
        train_source=train_source,
        eval_source=eval_source,
        read_options=read_options or {},
        holdout=holdout,
        seed=arguments.seed,
        streaming=streaming,
        has_questions=has_questions,
        whole_conversations=model_type == "pods" and _uses_whole_conversations(encoder_config, model_kwargs),
    )
    train_dataset, eval_dataset = once_per_machine(data.load_datasets)
    if data.whole_conversations:
        global_batch_size = overrides.get("global_batch_size")
        is_pretrained = bool(getattr(encoder_config, "pretraining_credits", None))
        recipe = adapt_recipe_to_windows(recipe, train_dataset, arguments.world_size, global_batch_size, is_pretrained)
    metric_name = None if eval_dataset is None else _choose_metric(has_questions, model_kwargs)
    resolved_settings = resolve_training_settings(overrides, recipe, arguments.world_size, metric_name)
    arguments = TrainingArguments(output_dir=os.fspath(output_dir), **resolved_settings)

    text_format = {} if is_dialogue_config(encoder_config) else recipe.text_format
    model = _initialize_model(model_type, encoder, text_format | model_kwargs, knowledge, arguments.seed)
    check_dataset_texts(train_dataset, model.processor, _get_source_name(train_source))
    if eval_dataset is not None:
        check_dataset_texts(eval_dataset, model.processor, _get_source_name(eval_source or train_source))
    create_trainer: Callable[..., DialogueTrainer] = DialogueTrainer
    if teacher_ranker is not None:
        teacher_name = f"{_get_source_name(train_source)}, for the teacher"
        check_dataset_texts(train_dataset, teacher_ranker.model.processor, teacher_name)
        create_trainer = partial(DistillationTrainer, teacher=teacher_ranker, teacher_weight=teacher_weight)
    if "learning_rate" not in resolved_settings:
        arguments.learning_rate = compute_default_learning_rate(model.config)
    if frozen_layers:
        freeze_lower_layers(model, frozen_layers)

    row_count = "a stream of" if streaming else f"{len(train_dataset):,}"
    if streaming:
        train_dataset = data.open_stream()
    elif has_questions and model.config.layout == "shared":
        train_dataset = once_per_machine(lambda: by_dialogue(train_dataset))
    trainer = create_trainer(
        with_lora(model, lora_rank) if lora_rank else model,
        arguments,
        train_dataset=train_dataset,
        eval_dataset=eval_dataset,
        share_knowledge=share_knowledge,
        callbacks=list(callbacks),
    )

    if trainer.is_world_process_zero():
        if has_questions and not model.config.use_knowledge:
            log("No knowledge is in use (--knowledge PATH), so the model trains without that branch")
        adaptation = {"lora_rank": lora_rank} if lora_rank else {"frozen_layers": frozen_layers}
        log(f"Recipe {model_type}/{recipe_name}: {_format_recipe(arguments, adaptation | model_kwargs)}")
        if teacher:
            log(f"Distilling {teacher} with teacher_weight={teacher_weight}")
        precision = "bf16" if arguments.bf16 else "fp16" if arguments.fp16 else "fp32"
        log(f"Training on {row_count} rows from {encoder}, on {arguments.device} in {precision}")
    _train_and_save(trainer)
    return trainer


def _uses_whole_conversations(encoder_config: PreTrainedConfig, model_kwargs: Mapping[str, Any]) -> bool:
    defaults = encoder_config if isinstance(encoder_config, PoDSConfig) else PoDSConfig()
    layout = model_kwargs.get("layout") or defaults.layout
    return layout == "turns" and model_kwargs.get("in_batch_negatives", defaults.in_batch_negatives)


def _choose_metric(has_questions: bool, model_kwargs: Mapping[str, Any]) -> str:
    if has_questions:
        return "accuracy"
    # Unlike Rn@k, MRR has the same key for groups of any size.
    return "loss" if model_kwargs.get("selection_weight") == 0 else "MRR"


def _initialize_model(
    model_type: str,
    encoder: str,
    model_kwargs: dict[str, Any],
    knowledge: str | os.PathLike[str] | None,
    seed: int,
) -> DialoguePreTrainedModel:
    if knowledge:
        knowledge_base = once_per_machine(
            lambda: load_knowledge(knowledge, AutoTokenizer.from_pretrained(resolve_checkpoint_name(encoder)))
        )
        model_kwargs = model_kwargs | {"knowledge": knowledge_base}
    set_seed(seed)
    # A checkpoint whose head has another shape still provides its encoder.
    model_class = MODEL_CLASSES[model_type]
    return model_class.from_pretrained(encoder, dtype="float32", ignore_mismatched_sizes=True, **model_kwargs)


def _get_source_name(source: Any) -> str:
    if isinstance(source, Source):
        return source.name
    return str(source) if isinstance(source, str | os.PathLike) else "the dataset"


def _format_recipe(arguments: TrainingArguments, model_settings: Mapping[str, Any]) -> str:
    duration_field = "max_steps" if arguments.max_steps > 0 else "num_train_epochs"
    settings = {
        duration_field: getattr(arguments, duration_field),
        "global_batch_size": arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size,
        "learning_rate": f"{arguments.learning_rate:.3g}",
        "lr_scheduler_type": arguments.lr_scheduler_type.value,
        "warmup_steps": arguments.warmup_steps,
        "weight_decay": arguments.weight_decay,
        "seed": arguments.seed,
        **model_settings,
    }
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _train_and_save(trainer: DialogueTrainer) -> None:
    try:
        trainer.train()
    except RuntimeError as error:
        # `torch.save` reports a failed write as a `RuntimeError` without an errno, and with varying messages.
        if not any(frame.f_code is torch.serialization.save.__code__ for frame, _ in walk_tb(error.__traceback__)):
            raise
        message = f"writing a checkpoint failed, so the disk may be full ({error})"
        raise OSError(errno.EIO, message, trainer.args.output_dir) from error
    if trainer.eval_dataset is not None and not trainer.args.load_best_model_at_end:
        trainer.evaluate()  # The model card reports these metrics.
    trainer.save_model()
