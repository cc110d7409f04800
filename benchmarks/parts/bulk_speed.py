"""`Ranker` or `Reader` and their pipelines beside the peers, with the same encoder and threads."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import batched

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForMultipleChoice, AutoTokenizer, pipeline

from rejoinder import Ranker, Reader, load_dialogues

from . import load_uncached_predictor, peers
from .timing import compare_throughput, select_fastest_scorer

_MAX_GROUPS = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint")
    parser.add_argument("file")
    parser.add_argument("--encoder", help="the peer's (default: the checkpoint's base)")
    parser.add_argument("--seconds", type=float, default=20, help="for the slowest system")
    parser.add_argument("--call-size", type=int, default=32, help="groups in a call; use 1000 on a GPU")


def run(args: argparse.Namespace) -> None:
    predictor = load_uncached_predictor(args.checkpoint)
    groups = load_dialogues(args.file, for_evaluation=True).shuffle(0).to_list()[:_MAX_GROUPS]
    create_scorers = _create_multiple_choice_scorers if predictor.answers_questions else _create_bi_encoder_scorers
    peer_scorers = create_scorers(args.encoder or predictor.model.config.base_model)
    task_name = "dialogue-question-answering" if predictor.answers_questions else "response-selection"
    task_pipeline = pipeline(task_name, predictor.model)
    systems = {
        "The peer": select_fastest_scorer(peer_scorers, groups[-args.call_size // 4 :]),
        "`score`": predictor.score,
        "`predict`, with pivots": lambda batch: list(predictor.predict(batch)),
        "The pipeline, with its cache": lambda batch: task_pipeline(
            [group | {"options": group["candidates"]} for group in batch]
        ),
    }
    # By default both predictors can multiply in int8, which the peers do not.
    exact_predictor = Reader(predictor.model) if predictor.answers_questions else Ranker(predictor.model, cache_bytes=0)
    systems["`score`, in the peer's precision"] = exact_predictor.score
    compare_throughput(systems, map(list, batched(groups, args.call_size, strict=False)), args.seconds)


def _create_bi_encoder_scorers(encoder: str) -> dict[int, Callable]:
    model = SentenceTransformer(encoder, device=str(peers.DEVICE), model_kwargs={"dtype": peers.DTYPE})
    model.max_seq_length = peers.PeerSettings.context_length
    batch_sizes = [8, 32] if peers.DEVICE.type == "cpu" else [128, 1024]
    return {batch_size: peers.BiEncoder(model, batch_size=batch_size).score for batch_size in batch_sizes}


def _create_multiple_choice_scorers(encoder: str) -> dict[int, Callable]:
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    model = AutoModelForMultipleChoice.from_pretrained(encoder, dtype=peers.DTYPE, ignore_mismatched_sizes=True)
    model.to(peers.DEVICE)

    @torch.inference_mode()
    def score_questions(batch_size: int, groups: list[dict]) -> None:
        examples = [(" ".join(turn["content"] for turn in group["context"]), group) for group in groups]
        for batch in batched(sorted(examples, key=lambda example: len(example[0])), batch_size, strict=False):
            pairs = [(text, f"{group['question']} {option}") for text, group in batch for option in group["candidates"]]
            encoding = tokenizer(pairs, padding=True, truncation=True, max_length=512, return_tensors="pt")
            inputs = {name: tensor.unflatten(0, (len(batch), -1)).to(peers.DEVICE) for name, tensor in encoding.items()}
            model(**inputs).logits.tolist()

    batch_sizes = [1, 4] if peers.DEVICE.type == "cpu" else [32, 128]
    return {batch_size: partial(score_questions, batch_size) for batch_size in batch_sizes}
