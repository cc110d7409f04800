"""Chat logs as training examples: one for each sentence that an agent wrote, and augmentations of those."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.augmentation_phrases import ACCEPTANCE_PATTERN, sample_acceptance, sample_acknowledgement, sample_refusal
from ..data.examples import MAX_CONTEXT_TURNS, Conversation
from ..inference.ranker import Ranker
from ..modeling.encoding.turn_encoder import AS_REPLY, AS_TURN
from ..modeling.matching.turn_features import ContextTurns
from ..modeling.processing.batches import PAD_INDEX, pad_rows
from ..modeling.processing.turn_batches import index_texts
from .contexts import ContextBatch, MergedContext, TurnType, stack_turn_types
from .index import Index
from .labelling import NO_ENTRY
from .paraphrases import label_paraphrases
from .rewordings import is_negated
from .written_examples import read_written_examples

BATCH_SIZE = 256

_GENERATED_PHRASE_COUNT = 100  # of each type
_ACKNOWLEDGEMENT_COUNT = 16
_REFUSALS_PER_REPLY = 4
_ACCEPTANCES_PER_REPLY = 2  # besides the logged one
# An entry depends on consent if it follows an acceptance this often, and a negation much less often.
_MIN_ACCEPTANCE_RATIO = 0.3
_MAX_NEGATION_RATIO = 0.5


class ExampleType(IntEnum):
    REPLY = 0  # The start of a logged reply.
    DRAFT = 1  # A later sentence of one.
    AUGMENTED = 2


class _Example(NamedTuple):
    context: MergedContext
    target: int
    conversation: int
    example_type: ExampleType
    weight: float = 1.0
    reply: str = ""


@dataclass(frozen=True)
class TrainingExamples:
    """Encoded examples.

    Attributes:
        contexts: The contexts, without ablations.
        targets: `(examples,)` index of the entry that was sent, or `NO_ENTRY`.
        conversations: `(examples,)` index of each one's conversation.
        types: `(examples,)` values of `ExampleType`.
        weights: `(examples,)` loss weights, which undo subsampling.
    """

    contexts: ContextBatch
    targets: Tensor
    conversations: Tensor
    types: Tensor
    weights: Tensor

    def select_customer_vectors(self) -> Tensor:
        """Return the `(messages, hidden_size)` vectors of the customers' turns that were answered, with repetitions."""
        mask = (self.types == ExampleType.REPLY) & (self.contexts.turn_types[:, 0] == TurnType.CUSTOMER)
        return self.contexts.texts.vectors[self.contexts.text_indexes[mask, 0], AS_TURN]


@torch.no_grad()
def build_examples(
    conversations: Sequence[Conversation], index: Index, ranker: Ranker, seed: int, progress: bool
) -> TrainingExamples:
    """Label, augment and encode `conversations`. Each distinct text is encoded once."""
    rng = random.Random(seed)
    max_turns = ranker.model.processor.max_turns
    examples = list(_iterate_logged_examples(conversations, index, ranker, rng))
    replies = [example for example in examples if example.example_type is ExampleType.REPLY]
    examples += _generate_swaps(replies, index.config.swap_rate, rng)
    examples += _generate_refusals(replies, index, ranker, rng)

    contexts = [example.context for example in examples]
    texts, inputs = index_texts([item.turns for item in contexts], [[item.reply] for item in examples], max_turns)
    batch = ContextBatch(
        texts=ranker.embedder.encode_corpus(texts, progress),
        text_indexes=inputs["context"]["texts"],
        speaker_ids=inputs["context"]["speaker_ids"],
        turn_types=stack_turn_types(contexts, max_turns),
        sent_entries=pad_rows([index.labeller.find_sent_entries(item.agent_texts) for item in contexts], PAD_INDEX),
        vectors=torch.empty(len(examples), 1, index.vectors.shape[1]),
    )
    for rows in torch.arange(len(examples)).split(BATCH_SIZE):
        part = batch.select_rows(rows)
        batch.vectors[rows] = ranker.embedder.pool_contexts(
            part.texts, ContextTurns.from_batch(part.turn_inputs)
        ).vectors

    targets = torch.tensor([example.target for example in examples])
    types = torch.tensor([example.example_type for example in examples])
    reply_rows = (types == ExampleType.REPLY).nonzero()[:, 0]
    reply_vectors = batch.texts.vectors[inputs["candidates"]["texts"][reply_rows, 0], AS_REPLY]
    conversation_indexes = torch.tensor([example.conversation for example in examples])
    targets[reply_rows] = label_paraphrases(
        targets[reply_rows], batch.vectors[reply_rows, 0], reply_vectors, conversation_indexes[reply_rows], index
    )
    return TrainingExamples(
        batch, targets, conversation_indexes, types, torch.tensor([item.weight for item in examples])
    )


def _iterate_logged_examples(
    conversations: Sequence[Conversation], index: Index, ranker: Ranker, rng: random.Random
) -> Iterator[_Example]:
    config = index.config
    for number, conversation in enumerate(conversations):
        for position in conversation.reply_indexes:
            messages = conversation.messages[max(0, position - MAX_CONTEXT_TURNS) : position]
            context = MergedContext.from_messages(messages, ranker.model.processor.max_turns)
            reply = conversation.messages[position]["content"]
            labels = index.labeller.label_reply(reply)
            yield _Example(context, labels[0].entry_index, number, ExampleType.REPLY, reply=reply)
            for count, label in enumerate(labels[1:], 1):
                rate = config.unmatched_draft_rate if label.entry_index == NO_ENTRY else 1.0
                if rng.random() < rate:
                    sentences = [previous.sentence for previous in labels[:count]]
                    draft = context.with_draft(sentences, ranker.model.config.draft_prefix, config.draft_sentences)
                    yield _Example(draft, label.entry_index, number, ExampleType.DRAFT, 1 / rate)


def _generate_swaps(replies: Sequence[_Example], rate: float, rng: random.Random) -> Iterator[_Example]:
    """Yield contexts whose newest message is from another conversation, so that earlier turns alone don't suffice."""
    for example in rng.sample(replies, round(rate * len(replies))):
        donor = rng.choice(replies)
        if donor.conversation != example.conversation and donor.target != example.target:
            context = example.context.with_newest_text(donor.context.turns[-1]["content"])
            yield _Example(context, NO_ENTRY, example.conversation, ExampleType.AUGMENTED)


def _generate_refusals(
    replies: Sequence[_Example], index: Index, ranker: Ranker, rng: random.Random
) -> Iterator[_Example]:
    """For entries that follow consent, yield refusals and acceptances. Logs have too few refusals to learn from."""
    answered = [
        (example, example.context.turns[-1]["content"].strip())
        for example in replies
        if example.target != NO_ENTRY and example.context.types[-2:] == [TurnType.AGENT, TurnType.CUSTOMER]
    ]
    use_counts = Counter(example.target for example, _ in answered)
    acceptance_counts = Counter(example.target for example, text in answered if ACCEPTANCE_PATTERN.match(text))
    negation_counts = Counter(example.target for example, text in answered if is_negated(text))
    examples = [
        example
        for example, _ in answered
        if (count := acceptance_counts[example.target]) >= max(2, _MIN_ACCEPTANCE_RATIO * use_counts[example.target])
        and negation_counts[example.target] <= _MAX_NEGATION_RATIO * count
    ]
    if not examples:
        return
    # The reply to a refusal is the used entry that is nearest to a generic acknowledgement.
    used_indexes = sorted(use_counts)
    acknowledgements = ranker.embedder.embed_replies(
        [sample_acknowledgement(rng) for _ in range(_ACKNOWLEDGEMENT_COUNT)]
    )
    nearest = [used_indexes[row] for row in (acknowledgements @ index.vectors[used_indexes].T).argmax(1).tolist()]
    written = read_written_examples()
    refusals = [*written["refusals"] * 2, *(sample_refusal(rng) for _ in range(_GENERATED_PHRASE_COUNT))]
    acceptances = [*written["acceptances"] * 2, *(sample_acceptance(rng) for _ in range(_GENERATED_PHRASE_COUNT))]
    for example in examples:
        if example.target not in nearest:
            pairs = [(refusal, rng.choice(nearest)) for refusal in rng.sample(refusals, _REFUSALS_PER_REPLY)]
            pairs += [(acceptance, example.target) for acceptance in rng.sample(acceptances, _ACCEPTANCES_PER_REPLY)]
            for text, target in pairs:
                yield _Example(
                    example.context.with_newest_text(text), target, example.conversation, ExampleType.AUGMENTED
                )
