"""Replay held-out conversations turn by turn, on one thread, and time each suggestion from a bank."""

import argparse
import gc
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import batched, product
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import torch
from datasets import Dataset
from threadpoolctl import threadpool_limits

from rejoinder import Ranker, ReplyBank, evaluate_bank, load_dialogues
from rejoinder.bank.entries import MAX_ENTRIES, Entry

from .timing import measure_seconds

_MIN_WARMUP_TURNS = 40
_BLOCK_SIZE = 50  # Systems alternate after this many turns, so that load on the machine affects all alike.

Contexts = Sequence[list[dict]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint")
    parser.add_argument("bank")
    parser.add_argument("eval", help="conversations; the last few are only a warm-up")
    parser.add_argument("--compiled", help="the checkpoint after `rejoinder export --format compiled`")
    parser.add_argument("--peer-python", help="of an environment that can run parts/onnx_peer.py")
    parser.add_argument("--turns", type=int, help="the number to time (default: all)")
    parser.add_argument("--skip-accuracy", action="store_true", help="don't evaluate each precision on the whole file")


def run(args: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    rows = load_dialogues(args.eval)
    warmup_contexts, timed_contexts = split_warmup_contexts(rows)
    timed_contexts = timed_contexts[: args.turns]

    def load_bank(checkpoint: str = args.checkpoint, dtype: str | None = None) -> ReplyBank:
        return ReplyBank.load(args.bank, Ranker.from_pretrained(checkpoint, dtype=dtype))

    bank = load_bank()
    banks = {f"Default, {len(bank):,} replies": bank}
    if args.compiled:
        banks["After `rejoinder export`"] = load_bank(args.compiled)
    banks["In fp32"] = load_bank(dtype="float32")
    systems: dict[str, Callable[[Contexts], list[float]]] = {
        name: partial(_time_suggestions, system_bank) for name, system_bank in banks.items()
    }
    systems["Default, after `prefetch`"] = partial(_time_after_prefetch, load_bank(), False)
    systems["Default, `prefetch` and the suggestion together"] = partial(_time_after_prefetch, load_bank(), True)
    systems[f"Default, {MAX_ENTRIES:,} replies"] = partial(_time_suggestions, _fill_bank(load_bank()))
    for turn_count in (5, 30):
        systems[f"Default, turn {turn_count}"] = partial(_time_at_length, load_bank(), turn_count)
    with ExitStack() as stack:
        if args.peer_python:
            command = [args.peer_python, "-I", Path(__file__).with_name("onnx_peer.py")]
            peer = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))
            _send_request(peer, warmup_contexts, replies=[entry.text for entry in bank.entries])
            systems["ONNX int8 bi-encoder that re-reads"] = partial(_time_peer, peer, "suggest_uncached")
            systems["ONNX int8 bi-encoder that caches turns"] = partial(_time_peer, peer, "suggest_cached")
        for time_system in systems.values():
            time_system(warmup_contexts)
        gc.collect()  # the garbage from loading
        latencies = {name: [] for name in systems}
        for block, name in product(batched(timed_contexts, _BLOCK_SIZE, strict=False), systems):
            latencies[name] += systems[name](block)
    print(f"| A live suggestion, over {len(timed_contexts):,} turns | Mean ms | 99th percentile |\n|---|---|---|")
    for name, seconds in latencies.items():
        print(f"| {name} | {1000 * np.mean(seconds):.2f} | {1000 * np.percentile(seconds, 99):.1f} |", flush=True)
    if not args.skip_accuracy:
        print("\n| | The sent reply comes first |\n|---|---|")
        for name, system_bank in banks.items():
            print(f"| {name} | {evaluate_bank(system_bank, rows)['first']:.4f} |", flush=True)


def split_warmup_contexts(rows: Dataset) -> tuple[Contexts, Contexts]:
    """Return the warm-up and the timed contexts. They share no conversation, whose turns the warm-up would cache."""
    warmup_conversations = set(rows["conversation"][-_MIN_WARMUP_TURNS:])
    warmup_contexts = [row["context"] for row in rows if row["conversation"] in warmup_conversations]
    timed_contexts = [row["context"] for row in rows if row["conversation"] not in warmup_conversations]
    if not timed_contexts:
        raise SystemExit(f"the file has {len(rows)} replies, and the warm-up uses all of them")
    return warmup_contexts, timed_contexts


def _time_suggestions(bank: ReplyBank, contexts: Contexts) -> list[float]:
    return [measure_seconds(bank.suggest, context) for context in contexts]


def _time_after_prefetch(bank: ReplyBank, include_prefetch: bool, contexts: Contexts) -> list[float]:
    """Prefetch each context as it was before its newest speaker's messages."""
    latencies = []
    for context in contexts:
        end = max((index + 1 for index, turn in enumerate(context) if turn["role"] != context[-1]["role"]), default=0)
        prefetch_seconds = measure_seconds(bank.prefetch, context[:end]) if end else 0.0
        latencies.append(measure_seconds(bank.suggest, context) + (prefetch_seconds if include_prefetch else 0.0))
    return latencies


def _time_at_length(bank: ReplyBank, turn_count: int, contexts: Contexts) -> list[float]:
    """Time each third context's two newest turns, after a cached history that is repeated up to `turn_count`."""
    latencies = []
    for context in [context for context in contexts if len(context) > 2][::3]:
        repeated_turns = (context[:-2] * turn_count)[2 - turn_count :]
        history = [turn | {"content": f"{turn['content']} {index}"} for index, turn in enumerate(repeated_turns)]
        bank.suggest(history)
        latencies.append(measure_seconds(bank.suggest, history + context[-2:]))
    return latencies


def _send_request(peer: Popen, contexts: Contexts, **fields: object) -> None:
    texts = [[turn["content"] for turn in context] for context in contexts]
    print(json.dumps({"contexts": texts, **fields}), file=peer.stdin, flush=True)


def _time_peer(peer: Popen, method: str, contexts: Contexts) -> list[float]:
    _send_request(peer, contexts, method=method)
    return json.loads(peer.stdout.readline())


def _fill_bank(bank: ReplyBank) -> ReplyBank:
    """Add noisy copies up to `MAX_ENTRIES`. The search is exact, so its time doesn't depend on the vectors."""
    index = bank.index
    source_indexes = torch.arange(MAX_ENTRIES - len(bank)) % len(bank)
    noise = 0.05 * torch.randn(len(source_indexes), index.vectors.shape[1])
    vectors = torch.nn.functional.normalize(index.vectors[source_indexes] + noise)
    entries = (
        Entry(f"copy-{copy_index}", f"{index.entries[source_index].text} {copy_index}", {})
        for copy_index, source_index in enumerate(source_indexes.tolist())
    )
    bank._index = replace(index, entries=(*index.entries, *entries), vectors=torch.cat([index.vectors, vectors]))
    return bank
