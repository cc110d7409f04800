"""`ReplyBank`: replies that are encoded once, and suggestions from among them."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, repeat
from typing import Any

import torch

from ..data.errors import DataError, require_text
from ..data.examples import Conversation, parse_context
from ..data.splits import compute_holdout_rank
from ..inference.ranker import Ranker
from ..modeling.processing.turns import Turn
from .chats import read_chats
from .config import BankConfig
from .contexts import MergedContext
from .entry_store import EntryStore
from .fitting import PreviousFit, fit_examples
from .index import Filter, Index
from .selection import Options, Request, SuggestionSelector
from .suggestions import Suggestion, Suggestions
from .training_examples import build_examples
from .triage import train_triage

__all__ = ["ReplyBank", "Suggestion", "Suggestions"]

logger = logging.getLogger(__name__)

_CONTEXT_BATCH_SIZE = 64


class ReplyBank(EntryStore):
    """Up to 100,000 replies, encoded once. Threads may share it, also while it changes.

    Args:
        ranker: A PoDS ranker. The bank then works with no other.
        replies: As for `add`.
        progress: Show a progress bar.
        config: Hyperparameters, which are saved with the bank.
    """

    def __init__(
        self, ranker: Ranker, replies: Iterable[Any] = (), progress: bool = False, config: BankConfig | None = None
    ) -> None:
        super().__init__(ranker, config)
        self._selector: SuggestionSelector | None = None
        self.add(replies, progress=progress)

    def fit(self, chats: Any, seed: int = 0, progress: bool = False, **options: Any) -> None:
        """Learn from logs when each entry is sent, and calibrate the confidence.

        It replaces any earlier fit, and applies erasures as `apply_erasures` does. A threshold that was set is kept.

        Args:
            chats: Chat logs or a feedback file, as for `load_dialogues`. They need no labels.
            seed: Seeds the training.
            progress: Show progress bars.
            options: As for `load_dialogues`.
        """
        self.fit_conversations(list(read_chats([chats], **options)), seed, progress, sources=[chats])

    def fit_conversations(
        self,
        conversations: Sequence[Conversation],
        seed: int = 0,
        progress: bool = False,
        sources: Iterable[Any] = (),
        previous: Index | None = None,
    ) -> None:
        """`fit` on `conversations`, which were read from `sources`.

        The fit of `previous`, an earlier state of this bank, is kept instead if it is better on held-out chats.
        """
        if self.ranker.text_encoder is None:
            raise ValueError("only a model in the `turns` layout can learn from logs: train one with `rejoinder train`")
        # In the order in which training holds conversations out, so that the ranker hasn't seen those that calibrate.
        training_seed = (self.ranker.model.config.training_report or {}).get("settings", {}).get("seed", seed)
        with self._edit_lock:
            self._check_model()
            conversations = self.apply_erasures(conversations, sources)
            if not len(self):
                raise DataError("the bank is empty")
            conversations = [conversation for conversation in conversations if conversation.reply_indexes]
            if not conversations:
                raise DataError("the chats have no reply to learn from")
            conversations.sort(
                key=lambda conversation: compute_holdout_rank(conversation.conversation_id, training_seed)
            )
            index = self._index
            examples = build_examples(conversations, index, self.ranker, seed, progress)
            with torch.random.fork_rng([]):
                torch.manual_seed(seed)
                fit = fit_examples(
                    examples, conversations, index, self.ranker, progress, PreviousFit.from_index(previous)
                )
            conversation_ids = frozenset(conversation.conversation_id for conversation in conversations)
            if previous is not None and fit is previous.fit:
                logger.warning("the previous fit is kept, since it is better on the held-out chats")
                conversation_ids = previous.provenance.fit_conversation_ids or frozenset()
                triage = previous.triage
            else:
                triage = train_triage(self.ranker.text_encoder, index.config, examples.select_customer_vectors())
            provenance = dataclasses.replace(index.provenance, fit_conversation_ids=conversation_ids)
            self._index = dataclasses.replace(index, fit=fit, triage=triage, provenance=provenance)
            if not self._is_threshold_custom:
                self._threshold = index.config.fit_threshold

    def suggest(
        self,
        context: Sequence[Turn],
        top_k: int = 3,
        where: Filter | None = None,
        shortlist: int = 16,
        threshold: float | None = None,
        prefix: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Suggestions:
        """Return the best replies to `context`, no two of which say the same. An empty list has a reason.

        Args:
            context: Strings or `{"role", "content"}` messages, oldest first.
            top_k: The maximum number of suggestions.
            where: Only entries whose metadata, or `id`, has these values. A list means any of its items. A function
                of an `Entry` works too.
            shortlist: The number of entries that the whole ranker scores.
            threshold: Replaces the bank's own. At 0, even a sensitive or off-topic message gets suggestions.
            prefix: The agent's draft, which may be empty. Suggestions complete its last sentence or add the next.
            variables: Values for placeholders, by name.
        """
        return next(self.suggest_many([context], top_k, where, shortlist, threshold, [prefix], [variables]))

    def prefetch(self, context: Sequence[Turn]) -> None:
        """Encode a `context` that ends with the agent's reply, so that the next suggestion encodes only the answer."""
        messages = parse_context(context)
        if (encoder := self.ranker.text_encoder) is None:
            return
        turns = MergedContext.from_messages(messages, encoder.model.processor.max_turns).turns
        encoder.encode_texts([turn["content"] for turn in turns])
        if (index := self._index).fit is not None:
            index.labeller.label_reply(turns[-1]["content"])

    def suggest_many(
        self,
        contexts: Iterable[Sequence[Turn]],
        top_k: int = 3,
        where: Filter | None = None,
        shortlist: int = 16,
        threshold: float | None = None,
        prefixes: Iterable[str | None] | None = None,
        variables: Iterable[Mapping[str, str] | None] | None = None,
    ) -> Iterator[Suggestions]:
        """Yield `suggest`'s result for each context, in order. `prefixes` and `variables` have an item for each."""
        if min(top_k, shortlist) < 1:
            raise ValueError("top_k and shortlist must be at least 1")
        if isinstance(prefixes, str) or isinstance(variables, Mapping):
            raise DataError("prefixes and variables must be lists with an item for each context")
        index = self._get_index_with_triage()
        selector = self._selector
        if selector is None or selector.index is not index:
            selector = self._selector = SuggestionSelector(index, self.ranker)
        allowed_mask = index.build_filter_mask(where) & ~index.pending_mask
        options = Options(top_k, allowed_mask, shortlist, self.threshold if threshold is None else threshold)
        for requests in batched(_parse_requests(contexts, prefixes, variables), _CONTEXT_BATCH_SIZE, strict=False):
            yield from selector.make_suggestions(requests, options)


def _parse_requests(
    contexts: Iterable[Sequence[Turn]],
    prefixes: Iterable[str | None] | None,
    variables: Iterable[Mapping[str, str] | None] | None,
) -> Iterator[Request]:
    prefix_iterator = repeat(None) if prefixes is None else iter(prefixes)
    variable_iterator = repeat(None) if variables is None else iter(variables)
    for number, context in enumerate(contexts):
        try:
            prefix = next(prefix_iterator)
            values = next(variable_iterator)
        except StopIteration:
            raise DataError(f"prefixes or variables has {number} items, and there are more contexts") from None
        if values is not None and not isinstance(values, Mapping):
            raise DataError(f"variables must map names to values, but is a {type(values).__name__}")
        yield Request(parse_context(context), None if prefix is None else require_text(prefix, "prefix"), values or {})
