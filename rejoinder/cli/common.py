"""Process setup, validation and model loading for the commands."""

import re
import sys
import threading
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from tqdm import tqdm
lazy from datasets import Dataset

from ..data.validation import check_data
from ..hardware import get_default_device, get_default_dtype, raise_malloc_thresholds
from ..inference.predictor import Predictor
from ..inference.ranker import Ranker
from ..inference.reader import Reader
from ..inference.standalone_model import load_standalone_model
from ..modeling.hub_files import resolve_checkpoint_name
from ..modeling.modeling_base import DialoguePreTrainedModel
from ..models import get_model_class, load_checkpoint
from .reading_flags import get_reading_options
lazy from ..data.loading import load_dialogues

_REPORT_TITLE = re.compile(rb"<title>(Evaluation|Reply bank) report</title>")
_REPORT_HEAD_BYTES = 1024


def prepare_process() -> None:
    """Apply the process-wide settings that the library leaves to its caller."""
    raise_malloc_thresholds()
    # Otherwise each initialisation from a bare encoder prints a table of the head's "missing" weights.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tqdm.set_lock(threading.RLock())  # Its default lock starts a process, which then reports a leaked semaphore.


def print_status(message: str) -> None:
    print(message, file=sys.stderr)


def check_report_path(path: Path | None) -> None:
    """Raise `ValueError` unless `path` is `None`, a new HTML file or an earlier report."""
    if path is None:
        return
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise ValueError(f"--report {path}: name an .html file in a directory that exists")
    if path.exists(follow_symlinks=False) and not _is_report(path):
        raise ValueError(f"--report {path} exists and is not an earlier report: choose another name")


def require_extra(extra_name: str, *module_names: str) -> None:
    """Raise `ValueError` with the installation command if one of the extra's modules is missing."""
    for module_name in module_names:
        if find_spec(module_name) is None:
            raise ValueError(f'this needs {module_name}: in a clone of rejoinder, run pip install ".[{extra_name}]"')


def load_ranker(args: Namespace) -> Ranker:
    return Ranker.from_pretrained(args.checkpoint, **_prepare_loading_options(args))


def load_standalone_ranker(args: Namespace) -> Ranker | None:
    """Load a ranker without transformers' model code, or return `None` if the checkpoint or the flags need that."""
    options = _prepare_loading_options(args)
    if (options["device"] or get_default_device()).type != "cpu" or options["dtype"] not in (None, "float32"):
        return None
    directory = Path(resolve_checkpoint_name(args.checkpoint))
    if (model := load_standalone_model(directory)) is None:
        return None
    if quantize := options["dtype"] is None:
        model.quantize()
    ranker = Ranker(cast("DialoguePreTrainedModel", model), options["batch_size"])
    ranker.optimize_for_cpu(directory, quantize)
    return ranker


def load_predictor(args: Namespace) -> Predictor:
    """Load a `Ranker` or a `Reader`, depending on the checkpoint."""
    predictor_class = Reader if _answers_questions(args.checkpoint) else Ranker
    return predictor_class.from_pretrained(args.checkpoint, **_prepare_loading_options(args))


def load_model(args: Namespace) -> DialoguePreTrainedModel:
    """Load a model that may have no trained head, as after pre-training."""
    options = _prepare_loading_options(args)
    device = options["device"] or get_default_device()
    return load_checkpoint(args.checkpoint, dtype=options["dtype"] or get_default_dtype(device)).to(device)


def load_examples(args: Namespace, labelled: bool) -> Dataset:
    """Load the file as evaluation groups, and validate them before any weights are loaded."""
    dataset = load_dialogues(args.file, for_evaluation=True, seed=args.seed, **get_reading_options(args))
    check_data(dataset, args.file, _answers_questions(args.checkpoint), labelled)
    return dataset


def _answers_questions(checkpoint: str) -> bool:
    return get_model_class(checkpoint).config_class.answers_questions


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_REPORT_HEAD_BYTES)
    return not head or _REPORT_TITLE.search(head) is not None  # A failed write leaves an empty file.


def _prepare_loading_options(args: Namespace) -> dict[str, Any]:
    prepare_process()
    try:
        device = args.device and torch.empty(0, device=args.device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {args.device}: {error}") from None
    return {"device": device, "dtype": args.dtype, "batch_size": getattr(args, "batch_size", None)}
