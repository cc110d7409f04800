"""`rejoinder suggest`."""

import json
from argparse import Namespace
from itertools import repeat

from ..bank.reply_bank import ReplyBank
from ..data.examples import Conversation
from ..data.options import ParseStats, ReadOptions
from ..data.readers.typed_text import parse_typed_turns
from ..data.sources import open_source
from .common import load_ranker, load_standalone_ranker
from .reading_flags import get_reading_options
from .startup import pause_garbage_collection


def run(args: Namespace) -> None:
    """Print a JSON line of suggestions for each conversation of `args.file`, or for that of `args.turn`."""
    if bool(args.file) == bool(args.turn):
        raise ValueError("give either a FILE of conversations, or one conversation as --turn TEXT --turn TEXT …")
    with pause_garbage_collection():
        stats = ParseStats()
        options = ReadOptions(**get_reading_options(args), unanswered=True)
        source = open_source(args.file or [{"messages": parse_typed_turns(args.turn)}], options)
        bank = ReplyBank.load(args.bank, load_standalone_ranker(args) or load_ranker(args))
    contexts = (
        example.messages if isinstance(example, Conversation) else example.context for example in source.read(stats)
    )
    where: dict[str, list[str]] = {}
    for key, value in args.where:
        where.setdefault(key, []).append(value)
    for suggestions in bank.suggest_many(
        (context or [""] for context in contexts),
        args.top_k,
        where,
        args.shortlist,
        args.threshold,
        prefixes=repeat(args.prefix),
        variables=repeat(dict(args.variable)),
    ):
        print(json.dumps(suggestions.to_json(), ensure_ascii=False))
    source.log(stats)
