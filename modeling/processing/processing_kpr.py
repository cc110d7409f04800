"""The KPR processor: dialogues, questions, options and their facts as tensors."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ..hub_files import find_optional_file
from ..knowledge.knowledge_base import NO_FACT
from ..knowledge.retrieval import FactRetriever
from ..saving.ignore_file import KNOWLEDGE_NAME
from ..saving.knowledge_location import prepare_knowledge_directory, resolve_knowledge_options
from .batches import Batch, pad_rows
from .processing_dialogue import DialogueProcessor, get_hub_options
from .tokenization import MAX_CHARACTERS_PER_TOKEN, count_common_prefix
from .turn_selection import TurnSelector
from .turns import Turn, get_turn_text

_MAX_FACT_LENGTH = 32
_MAX_SEARCHED_TURNS = 2000
_SPEAKER_INITIAL_PATTERN = re.compile(r"^\s*([MWF]) ?:", re.IGNORECASE)
_SPEAKER_PREFIX_PATTERN = re.compile(r"^[^\W\d][\w' ]{0,24}: ")

_Dialogue = tuple[tuple[str | None, str], ...]  # each turn's role and text
_Question = tuple[str, Sequence[str]]  # its text and options


class KPRProcessor(DialogueProcessor):
    """Encodes a dialogue with speaker prefixes, and each option as `[CLS] question option [SEP]`.

    If a question and an option exceed `max_reply_length`, the longer one is truncated first. The arguments are those
    of `DialogueProcessor`, and:

    Args:
        separate_turns: End each turn with `[SEP]`, as rankers do. False when starting from a bare encoder.
        spell_out_speakers: Replace the speakers `M`, `W` and `F` with `man` and `woman`, which the questions use.
        facts_per_dialogue: Number of facts retrieved for a dialogue (the paper's p).
        facts_per_option: Number of facts retrieved for each question and option.
        choose_turns: If a dialogue is too long, keep the turns that are most relevant to the question and option
            instead of the newest. True when starting from a bare encoder.
        as_running_text: Use an NLI model's input format: spaces between turns, and its tokenizer's pair separators.

    Attributes:
        retriever: Retrieves the facts, if the model uses knowledge.
        always_score_turns: Run `nli_model` for every batch. A model without the pivot branch disables it.
    """

    retriever: FactRetriever | None = None

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        max_context_length: int = 448,
        max_reply_length: int = 64,
        end_of_turn: str | None = None,
        nli_model: str | None = None,
        nli_revision: str | None = None,
        separate_turns: bool = True,
        spell_out_speakers: bool = True,
        facts_per_dialogue: int = 8,
        facts_per_option: int = 3,
        choose_turns: bool = False,
        as_running_text: bool = False,
    ) -> None:
        if min(facts_per_dialogue, facts_per_option) < 0:
            raise ValueError(
                f"facts_per_dialogue={facts_per_dialogue} and facts_per_option={facts_per_option} can't be negative"
            )
        super().__init__(tokenizer, max_context_length, max_reply_length, end_of_turn, nli_model, nli_revision)
        self.separate_turns = separate_turns
        self.spell_out_speakers = spell_out_speakers
        self.facts_per_dialogue = facts_per_dialogue
        self.facts_per_option = facts_per_option
        self.choose_turns = choose_turns
        self.as_running_text = as_running_text

    @classmethod
    def for_bare_encoder(cls, tokenizer: PreTrainedTokenizerBase) -> Self:
        return cls(tokenizer, separate_turns=False, choose_turns=True)

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:
        """Load the processor, with the checkpoint's knowledge base if it has one."""
        processor = super().from_pretrained(name_or_path, **kwargs)
        hub_kwargs = resolve_knowledge_options(name_or_path, get_hub_options(kwargs))
        if find_optional_file(name_or_path, KNOWLEDGE_NAME, hub_kwargs):
            processor.retriever = FactRetriever.from_pretrained(name_or_path, **hub_kwargs)
        return processor

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> Any:
        if kwargs.get("push_to_hub"):
            self._check_knowledge_is_public()
        if self.retriever is not None:
            self.retriever.save_pretrained(
                prepare_knowledge_directory(save_directory, self.retriever.knowledge.private)
            )
        return super().save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        self._check_knowledge_is_public()
        return super().push_to_hub(*args, **kwargs)

    def with_settings(self, **settings: Any) -> Self:
        processor = super().with_settings(**settings)
        processor.retriever = self.retriever
        processor.always_score_turns = self.always_score_turns
        return processor

    def __call__(  # type: ignore[override]
        self,
        contexts: Sequence[Sequence[Turn]],
        questions: Sequence[str],
        candidates: Sequence[Sequence[str]],
        score_turns: bool = False,
    ) -> Batch:
        """Encode a batch.

        Args:
            contexts: A dialogue for each row.
            questions: A question for each row.
            candidates: The options of each row.
            score_turns: Run `nli_model`, if there is one, also without `always_score_turns`.

        Returns:
            The model's arguments. `context` holds each unique dialogue once, as `(num_dialogues, context_length)`
            tensors. `candidates` holds `(batch_size, num_options, option_length)` tensors, and `context_rows`, the
            `(batch_size, num_options)` indexes into `context`. With a retriever there is also `facts`.
        """
        rows = list(zip(questions, candidates, strict=True))
        option_tensors = self._encode_options(rows)
        dialogue_to_index: dict[_Dialogue, int] = {}
        context_rows = []
        for context, (question, options) in zip(contexts, rows, strict=True):
            selections = self._select_turns(context, question, options)
            context_rows.append([dialogue_to_index.setdefault(turns, len(dialogue_to_index)) for turns in selections])
        dialogues = [[{"role": role, "content": text} for role, text in turns] for turns in dialogue_to_index]
        encodings = self.encode_contexts(dialogues)
        turn_texts = [
            encoding.get_turn_texts(dialogue) for dialogue, encoding in zip(dialogues, encodings, strict=True)
        ]
        option_tensors["context_rows"] = pad_rows(context_rows)
        batch = Batch(context=self._pad_contexts(encodings), candidates=option_tensors)
        if self.nli_model is not None and (score_turns or self.always_score_turns):
            hypotheses = [[f"{question} {option}" for option in options] for question, options in rows]
            self._add_turn_scores(batch, turn_texts, hypotheses)
        if self.retriever is not None:
            batch["facts"] = self._encode_facts(self.retriever, turn_texts, context_rows, rows)
        return batch

    def _get_call_arguments(self, rows: Sequence[Mapping[str, Any]]) -> list[Any]:
        return [[row[name] for row in rows] for name in ("context", "question", "candidates")]

    def _select_turns(self, context: Sequence[Turn], question: str, options: Sequence[str]) -> list[_Dialogue]:
        """Return a dialogue for each option. Unselected turns are empty, so that turn indexes stay valid."""
        turns = tuple(map(self._format_turn, context))
        token_budget = self.max_context_length - 1 - len(self.sequence_end)
        texts = [text[-token_budget * MAX_CHARACTERS_PER_TOKEN :] for _, text in turns[-_MAX_SEARCHED_TURNS:]]
        # The byte count bounds the token count, so most dialogues are not tokenized twice.
        if not self.choose_turns or sum(len(text.encode()) + 2 for text in texts) <= token_budget:
            return [turns] * len(options)
        token_ids = self.tokenize(texts, token_budget - len(self.turn_end))
        selector = TurnSelector(texts, [max(1, len(token_ids[text] + self.turn_end)) for text in texts], token_budget)
        first_index = len(texts) - len(turns)  # Turns that were not searched get negative indexes.
        return [
            tuple(turn if index in selected else (None, "") for index, turn in enumerate(turns, first_index))
            for selected in (selector.select_turns(f"{question} {option}") for option in options)
        ]

    def _check_knowledge_is_public(self) -> None:
        if self.retriever is not None and self.retriever.knowledge.private:
            raise ValueError("this would upload your own triples: use model.push_to_hub(…, share_knowledge=…)")

    def _format_turn(self, turn: Turn) -> tuple[str | None, str]:
        role = None if isinstance(turn, str) else turn.get("role")
        text = get_turn_text(turn)
        if role and text.strip():
            text = f"{role}: {text}"
        if self.spell_out_speakers:
            text = _SPEAKER_INITIAL_PATTERN.sub(lambda match: "man:" if match[1] in "Mm" else "woman:", text)
        return role, text

    def _encode_options(self, rows: list[_Question]) -> dict[str, Tensor]:
        """Return `(batch_size, num_options, option_length)` tensors of each question joined to each option."""
        texts = (text for question, options in rows for text in (question, *options))
        token_ids = self.tokenize(texts, self.reply_token_budget)
        return self._pad_replies(
            [
                self._join_options(token_ids[question], [token_ids[option] for option in options])
                for question, options in rows
            ]
        )

    def _join_options(self, question_ids: list[int], options: list[list[int]]) -> list[list[int]]:
        """Return the token ids of the question joined to each option, within `reply_token_budget`."""
        prefix = []
        if self.as_running_text:  # RoBERTa has a second separator between the two texts of a pair.
            prefix = [self.tokenizer.sep_token_id] * (self.tokenizer.num_special_tokens_to_add(pair=True) - 3)
        token_budget = self.reply_token_budget - len(prefix)
        option_budget = max(token_budget - len(question_ids), (token_budget + 1) // 2)
        truncated_options = (option_ids[:option_budget] for option_ids in options)
        return [prefix + question_ids[: token_budget - len(ids)] + ids for ids in truncated_options]

    def _truncate_candidates(self, candidates: list[list[int]]) -> list[list[int]]:
        return self._join_options(*_split_question(candidates))

    def _add_text_features(self, batch: Batch, turn_texts: list[list[str]], candidates: list[list[str]]) -> None:
        super()._add_text_features(batch, turn_texts, candidates)
        if self.retriever is not None:
            word_rows = (_split_question([text.split() for text in texts]) for texts in candidates)
            rows: list[_Question] = [(" ".join(words), list(map(" ".join, options))) for words, options in word_rows]
            context_rows = batch["candidates"]["context_rows"].tolist()
            batch["facts"] = self._encode_facts(self.retriever, turn_texts, context_rows, rows)

    def _encode_facts(
        self, retriever: FactRetriever, dialogues: list[list[str]], context_rows: list[list[int]], rows: list[_Question]
    ) -> dict[str, Tensor]:
        """Retrieve and tokenize the batch's unique facts.

        Args:
            retriever: The processor's retriever.
            dialogues: The turns of each unique dialogue.
            context_rows: For each option of each row, an index into `dialogues`.
            rows: The questions and their options.

        Returns:
            `(num_facts, fact_length)` `input_ids` and `attention_mask`, and `(num_facts,)` `indexes` into the
            knowledge base. `of_context`, `(num_dialogues, count)`, and `of_candidates`,
            `(batch_size, num_options, count)`, index those facts, with 0 as padding.
        """
        max_characters = self.max_context_length * MAX_CHARACTERS_PER_TOKEN
        find_concepts = cache(lambda text: retriever.find_concepts(text[-max_characters:]))
        concepts = [[find_concepts(_SPEAKER_PREFIX_PATTERN.sub("", text)) for text in turns] for turns in dialogues]
        dialogue_facts = [retriever.retrieve_dialogue_facts(turns, self.facts_per_dialogue) for turns in concepts]
        option_facts = []
        num_options = max(map(len, context_rows))
        for indexes, (question, options) in zip(context_rows, rows, strict=True):
            option_facts += [
                retriever.retrieve_option_facts(
                    [*chain(*concepts[index])], find_concepts(question), find_concepts(option), self.facts_per_option
                )
                for index, option in zip(indexes, options, strict=True)
            ] + [[]] * (num_options - len(options))

        # Row 0 is an empty fact, so that a batch without facts still uses every parameter.
        unique_facts = dict.fromkeys(chain([NO_FACT], *dialogue_facts, *option_facts))
        fact_to_row = {fact: row for row, fact in enumerate(unique_facts)}
        texts = ["" if fact == NO_FACT else retriever.knowledge[fact] for fact in fact_to_row]
        token_ids = self.tokenize(texts, min(_MAX_FACT_LENGTH, self.max_length) - 2)
        sequences = [[self.tokenizer.cls_token_id, *token_ids[text], self.tokenizer.sep_token_id] for text in texts]

        def pad_fact_rows(fact_lists: list[list[int]]) -> Tensor:
            return pad_rows([[fact_to_row[fact] for fact in facts] or [0] for facts in fact_lists])

        return self.pad(sequences) | {
            "indexes": torch.tensor(list(fact_to_row)),
            "of_context": pad_fact_rows(dialogue_facts),
            "of_candidates": pad_fact_rows(option_facts).unflatten(0, (-1, num_options)),
        }


def _split_question[T](choices: list[list[T]]) -> tuple[list[T], list[list[T]]]:
    """Return the question and the options. A tokenized pair doesn't mark the boundary, so it is the common prefix."""
    question_length = count_common_prefix(choices) if len(choices) > 1 else 0
    return choices[0][:question_length], [choice[question_length:] for choice in choices]
