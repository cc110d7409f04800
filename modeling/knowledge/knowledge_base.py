"""A knowledge base of (head, relation, tail) facts, and its file format."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from transformers.utils import cached_file

from ..saving.files import apply_umask, translate_write_errors
from ..saving.ignore_file import FACTS_NAME, KNOWLEDGE_NAME
from ..saving.knowledge_location import resolve_knowledge_options

KNOWLEDGE_FORMAT_VERSION = 1
NO_FACT = -1  # Padding in tensors of fact indexes.

IndexArray = NDArray[np.integer[Any]]


@dataclass(eq=False, repr=False)
class KnowledgeBase:
    """Facts in descending order of weight. `knowledge[i]` is the sentence of fact `i`. See `build_knowledge`.

    Args:
        concepts: The texts of all heads and tails.
        keys: `make_concept_key` of each concept.
        phrases: For each relation, the words between head and tail.
        facts: `(num_facts, 3)` indexes of the head in `concepts`, of the phrase, and of the tail in `concepts`.
        credit: The attribution that the facts' licence requires, if any.
        private: Whether some facts are not known to be public. If so, uploading requires `share_knowledge`.
    """

    concepts: list[str]
    keys: list[str]
    phrases: list[str]
    facts: IndexArray
    credit: str | None = None
    private: bool = True
    format_version: int = field(default=KNOWLEDGE_FORMAT_VERSION, init=False)

    def __len__(self) -> int:
        return len(self.facts)

    def __getitem__(self, index: int) -> str:
        head, phrase, tail = self.facts[index]
        return f"{self.concepts[head]} {self.phrases[phrase]} {self.concepts[tail]}"

    @cached_property
    def key_ids(self) -> dict[str, int]:
        """A consecutive id for each unique key."""
        return {key: index for index, key in enumerate(dict.fromkeys(self.keys))}

    def get_edges(self, key_id: int) -> tuple[IndexArray, IndexArray]:
        """Look up the facts whose head or tail has a key.

        Args:
            key_id: A value of `key_ids`.

        Returns:
            `(num_edges,)` fact indexes in descending order of weight, and the key id at the other end of each.
        """
        offsets, fact_indexes, neighbor_ids = self._adjacency
        span = slice(offsets[key_id], offsets[key_id + 1])
        return fact_indexes[span], neighbor_ids[span]

    def save_pretrained(self, directory: str | os.PathLike[str]) -> None:
        """Write `KNOWLEDGE_NAME` and `FACTS_NAME` to `directory`, which is created if necessary."""
        Path(directory).mkdir(parents=True, exist_ok=True)
        with translate_write_errors(path := Path(directory, FACTS_NAME)):
            save_file({"facts": np.ascontiguousarray(self.facts, dtype=np.int32)}, path)
        apply_umask(path)
        field_names = ("format_version", "credit", "private", "phrases", "concepts", "keys")
        Path(directory, KNOWLEDGE_NAME).write_text(json.dumps({name: getattr(self, name) for name in field_names}))

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], **hub_kwargs: Any) -> Self:
        """Load a saved knowledge base.

        Args:
            name_or_path: The directory or Hub repository of a knowledge base or of a checkpoint that has one.
            **hub_kwargs: Download options, such as `revision`.

        Returns:
            The knowledge base.
        """
        if Path(name_or_path).is_file():
            raise ValueError(
                f"{name_or_path} is a file, not a knowledge base directory: use `load_knowledge(file)` for triples"
            )
        hub_kwargs = resolve_knowledge_options(name_or_path, hub_kwargs)
        try:
            fields = json.loads(Path(cached_file(name_or_path, KNOWLEDGE_NAME, **hub_kwargs)).read_bytes())
            if (version := fields.pop("format_version")) > KNOWLEDGE_FORMAT_VERSION:
                raise ValueError(
                    f"the knowledge base in {name_or_path} has format_version={version}, and this release reads up to "
                    f"{KNOWLEDGE_FORMAT_VERSION}: upgrade rejoinder"
                )
            return cls(**fields, facts=load_file(cached_file(name_or_path, FACTS_NAME, **hub_kwargs))["facts"])
        except (json.JSONDecodeError, SafetensorError, KeyError, TypeError) as error:
            raise ValueError(f"the knowledge base in {name_or_path} is corrupt ({error})") from None

    @cached_property
    def _adjacency(self) -> tuple[IndexArray, IndexArray, IndexArray]:
        """The graph in CSR form: each key's offset, and each edge's fact index and neighbor."""
        endpoints = np.array([self.key_ids[key] for key in self.keys], dtype=np.int32)[self.facts[:, ::2]]
        order = endpoints.ravel().argsort(kind="stable")
        offsets = np.searchsorted(endpoints.ravel()[order], np.arange(len(self.key_ids) + 1))
        return offsets, order // 2, endpoints[:, ::-1].ravel()[order]
