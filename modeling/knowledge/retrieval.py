"""Retrieval of the facts that are relevant to a dialogue and to each option (paper, section IV-B)."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from transformers.utils import cached_file

from ..saving.ignore_file import TAGGER_NAME
from .concept_keys import ARTICLES, WORD_PATTERN, stem_word
from .knowledge_base import KnowledgeBase

_NLTK_TAGGER = "averaged_perceptron_tagger_eng"
_TOKEN_PATTERN = re.compile(
    rf"{WORD_PATTERN.pattern}(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b|{WORD_PATTERN.pattern}|\S", re.IGNORECASE
)
_CONTENT_TAGS = ("NN", "VB", "JJ")
_AUXILIARIES = frozenset(
    {"am", "is", "are", "was", "were", "be", "been", "being", "do", "does", "did", "has", "have", "had"}
)
_MAX_CONCEPT_WORDS = 4

_Edge = tuple[int, frozenset[int]]  # a fact's index, and the key ids of its head and tail


class Tagger(Protocol):
    """The methods of NLTK's `PerceptronTagger` that retrieval uses. Importing that class is slow."""

    def tag(self, tokens: list[str]) -> list[tuple[str, str]]: ...

    def encode_json_obj(self) -> tuple[dict[str, dict[str, float]], dict[str, str], list[str]]: ...


class FactRetriever:
    """Looks up a text's nouns, verbs and adjectives, and the phrases that contain one, in a knowledge base.

    Facts whose head and tail both occur in the example rank first, then facts by weight. A result has at most one fact
    for each pair of concepts.

    Args:
        knowledge: The knowledge base.
        tagger: A part-of-speech tagger. The default is NLTK's English one, which is downloaded on first use.
    """

    def __init__(self, knowledge: KnowledgeBase, tagger: Tagger | None = None) -> None:
        self.knowledge = knowledge
        self.tagger = tagger or _load_default_tagger()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It is large and immutable, and a processor is deep-copied on every save.

    def find_concepts(self, text: str) -> list[int]:
        """Return the unique key ids of the concepts in `text`, in order of occurrence."""
        tagged_tokens = self.tagger.tag(_TOKEN_PATTERN.findall(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))
        words = [(word.lower(), tag) for word, tag in tagged_tokens if word.lower() not in ARTICLES]
        stems = [stem_word(word) for word, _ in words]
        is_content = [tag.startswith(_CONTENT_TAGS) and word not in _AUXILIARIES for word, tag in words]
        phrases = (
            " ".join(stems[start:end])
            for start in range(len(words))
            for end in range(start + 1, min(start + _MAX_CONCEPT_WORDS, len(words)) + 1)
            if any(is_content[start:end])
        )
        return [self.knowledge.key_ids[key] for key in dict.fromkeys(phrases) if key in self.knowledge.key_ids]

    def retrieve_dialogue_facts(self, turns: Sequence[list[int]], count: int) -> list[int]:
        """Retrieve facts round-robin over turns.

        Args:
            turns: `find_concepts` of each turn.
            count: The maximum number of facts.

        Returns:
            Indexes into the knowledge base.
        """
        dialogue = list(chain(*turns))
        internal_edges = _interleave_edges(self._find_edges(turn, count, dialogue) for turn in turns)
        all_edges = _interleave_edges(self._find_edges(turn, count) for turn in turns)
        return _take_unique_facts(chain(internal_edges, all_edges), count)

    def retrieve_option_facts(
        self, dialogue: list[int], question: list[int], option: list[int], count: int
    ) -> list[int]:
        """Retrieve facts for an option. Its concepts rank before the question's, which all options share.

        Args:
            dialogue: `find_concepts` of all turns, concatenated.
            question: `find_concepts` of the question.
            option: `find_concepts` of the option.
            count: The maximum number of facts.

        Returns:
            Indexes into the knowledge base.
        """
        queries = [
            (option, dialogue),
            (option, question + option),
            (question, dialogue + question),
            (option, None),
            (question, None),
        ]
        edges = (self._find_edges(key_ids, count, target_ids) for key_ids, target_ids in queries)
        return _take_unique_facts(chain.from_iterable(edges), count)

    def save_pretrained(self, directory: str | os.PathLike[str]) -> None:
        """Write the knowledge base and the tagger to `directory`."""
        self.knowledge.save_pretrained(directory)
        weights, tags, classes = self.tagger.encode_json_obj()
        Path(directory, TAGGER_NAME).write_text(json.dumps([weights, tags, sorted(classes)]))

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], **hub_kwargs: Any) -> Self:
        """Load the files of `save_pretrained` from a directory or a Hub repository."""
        from nltk.tag import PerceptronTagger

        tagger_state = json.loads(Path(cached_file(name_or_path, TAGGER_NAME, **hub_kwargs)).read_bytes())
        knowledge = KnowledgeBase.from_pretrained(name_or_path, **hub_kwargs)
        return cls(knowledge, PerceptronTagger.decode_json_obj(tagger_state))

    def _find_edges(self, key_ids: list[int], count: int, target_ids: list[int] | None = None) -> Iterator[_Edge]:
        """Merge each key's top `count` facts by weight. With `target_ids`, only facts that connect to one of them."""
        is_target = np.full(len(self.knowledge.key_ids), target_ids is None)
        is_target[target_ids or []] = True
        edges: list[tuple[int, int, int]] = []
        for key_id in key_ids:
            fact_indexes, neighbor_ids = self.knowledge.get_edges(key_id)
            neighbor_to_fact: dict[int, int] = {}
            for index in np.flatnonzero(is_target[neighbor_ids]):
                neighbor_to_fact.setdefault(int(neighbor_ids[index]), int(fact_indexes[index]))
                if len(neighbor_to_fact) == count:
                    break
            edges += [(fact, key_id, neighbor_id) for neighbor_id, fact in neighbor_to_fact.items()]
        return ((fact, frozenset(endpoints)) for fact, *endpoints in sorted(edges))


def _interleave_edges(iterators: Iterable[Iterator[_Edge]]) -> Iterator[_Edge]:
    yield from filter(None, chain.from_iterable(zip_longest(*iterators)))


def _take_unique_facts(edges: Iterator[_Edge], count: int) -> list[int]:
    """Consume `edges` only until `count` facts with different endpoints are found."""
    endpoints_to_fact: dict[frozenset[int], int] = {}
    while len(endpoints_to_fact) < count and (edge := next(edges, None)):
        fact, endpoints = edge
        endpoints_to_fact.setdefault(endpoints, fact)
    return list(endpoints_to_fact.values())


def _load_default_tagger() -> Tagger:
    import nltk

    try:
        return nltk.tag.PerceptronTagger()
    except LookupError:
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
            is_downloaded = nltk.download(_NLTK_TAGGER, quiet=True)
    if not is_downloaded:
        cause = " ".join(output.getvalue().replace("[nltk_data]", "").split())
        raise OSError(
            f"fact retrieval requires NLTK's tagger, and its download failed ({cause}). On a machine with internet "
            f"access run `python -m nltk.downloader -d nltk_data {_NLTK_TAGGER}`, copy that directory here, and set "
            "NLTK_DATA to its path"
        )
    return nltk.tag.PerceptronTagger()
