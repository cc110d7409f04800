"""The encoder of a `turns` model, with a cache and optional native code."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..export.bert_encoder import BertTurnEncoder
from ..export.functions import ENCODE_TEXTS, ExportableFunction
from ..export.runtime import CompiledModel
from ..export.torch_internals import count_in_place_edits
from ..modeling.matching.turn_features import TextFeatures
from ..modeling.modeling_base import DialoguePreTrainedModel
from ..modeling.processing.batches import PAD_INDEX, Batch, pad_rows
from ..modeling.processing.turn_batches import build_vocabulary, index_texts
from ..modeling.processing.turn_schema import get_token_groups
from ..modeling.processing.turns import Turn
from .text_cache import EncodedText, TextCache
from .text_checks import TruncationLogger

_CPU_BATCH_SIZE = 192
_ACCELERATOR_BATCH_SIZE = 4096
_CHARACTERS_PER_BATCH_SLOT = 256  # A longer text counts as several, which bounds the memory of a batch.


class TextEncoder:
    """Encodes each text once, until the model's weights, dtype, device or processor change.

    Args:
        model: A PoDS model in the `turns` layout.
        cache_bytes: The size of the cache.

    Attributes:
        compiled: The native code of the model's functions. A change to the model discards it.
        int8_encoder: A faster version of the model's encoder, which such a change discards too.
    """

    def __init__(self, model: DialoguePreTrainedModel, cache_bytes: int) -> None:
        self.model = model
        self.cache = TextCache(cache_bytes)
        self.compiled = CompiledModel()
        self.int8_encoder: BertTurnEncoder | None = None
        self._truncation_logger = TruncationLogger()
        # Both are kept, because searching the modules on every call would slow down a live chat.
        self._weights = [weight for weight in model.parameters() if not weight.is_inference()]
        self._first_weight = next(model.parameters())
        self._model_version = self._get_model_version()

    @property
    def device(self) -> torch.device:
        """The model's device."""
        return self._first_weight.device

    def build_batch(self, contexts: Sequence[Sequence[Turn]], candidates: Sequence[Sequence[str]]) -> Batch:
        """Return what `model.processor` does, on the CPU, with `texts.vectors` instead of the packed tokens."""
        texts, batch = index_texts(contexts, candidates, self.model.processor.max_turns)
        entries = self.encode_texts(texts)
        candidate_texts = set[str]().union(*candidates)
        replies = [entry for entry in entries if entry.text in candidate_texts]
        return Batch(batch, texts=stack_features(entries, replies)._asdict())

    def encode_texts(self, texts: Sequence[str], update_cache: bool = True) -> list[EncodedText]:
        """Return the features of each text. Pass `update_cache=False` for many texts that won't recur."""
        if (version := self._get_model_version()) != self._model_version:
            self.cache = TextCache(self.cache.max_bytes)
            self.compiled = CompiledModel()
            self.int8_encoder = None
            self._model_version = version
        cache = self.cache
        entries = cache.get_many(texts)
        for batch in self._split_into_batches([text for text in dict.fromkeys(texts) if text not in entries]):
            new_entries = {entry.text: entry for entry in self._run_encoder(batch)}
            entries |= new_entries
            if update_cache:
                cache.put_many(new_entries)
        return [entries[text] for text in texts]

    def run_function(
        self, function: ExportableFunction, module: object, batch: Batch, **host_inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Run `function` as native code if it is compiled, and otherwise on `module`.

        Args:
            function: The function.
            module: The part of the model that it takes.
            batch: Its inputs, on the CPU.
            host_inputs: Further groups of inputs, which are never moved to the model's device.

        Returns:
            Its named outputs, on the CPU.
        """
        compiled_function = self.compiled.get(function.name)
        if compiled_function is not None and compiled_function.is_faster_for(batch):
            return compiled_function(batch | host_inputs)
        if self.device.type != "cpu":
            batch = batch.to(self.device)
        with torch.inference_mode():
            outputs = function.compute(module, batch | host_inputs)
        return {name: tensor.cpu() for name, tensor in outputs.items()}

    def _split_into_batches(self, texts: list[str]) -> Iterator[list[str]]:
        batch_size = _CPU_BATCH_SIZE if self.device.type == "cpu" else _ACCELERATOR_BATCH_SIZE
        batch: list[str] = []
        slot_count = 0
        for text in texts:
            text_slots = 1 + len(text) // _CHARACTERS_PER_BATCH_SLOT
            if batch and slot_count + text_slots > batch_size:
                yield batch
                batch = []
                slot_count = 0
            batch.append(text)
            slot_count += text_slots
        if batch:
            yield batch

    def _run_encoder(self, texts: list[str]) -> list[EncodedText]:
        processor = self.model.processor
        encoder = self.int8_encoder or self.model.encoder
        inputs = processor.prepare_texts(texts, round_shapes=self.compiled.requires_rounded_shapes)
        group_vectors = []
        for group in get_token_groups(inputs):
            batch = Batch(texts=group | {"style_features": inputs["style_features"]})
            group_vectors.append(self.run_function(ENCODE_TEXTS, encoder, batch)["vectors"].numpy())
            # Only a text that reached the limit can have been truncated, so no other is tokenized twice.
            lengths = np.bincount(group["sequence_ids"].numpy().ravel())[1:]
            if full_length_texts := [texts[index] for index in np.flatnonzero(lengths >= processor.max_reply_length)]:
                self._truncation_logger.check_texts(full_length_texts, processor)
        vectors = sum(group_vectors[1:], group_vectors[0])
        rows = zip(texts, vectors, inputs["token_ids"].numpy(), inputs["style_features"].numpy(), strict=True)
        # The arrays are copied, because a view would keep its whole batch in memory.
        return [
            EncodedText(text, text_vectors.copy(), token_ids[token_ids != PAD_INDEX], style_features.copy())
            for text, text_vectors, token_ids, style_features in rows
        ]

    def _get_model_version(self) -> tuple[Any, ...]:
        """Return a value that changes whenever the model's outputs can."""
        if self.model.training:
            self.model.eval()  # This records any training in `training_revision`.
        in_place_edit_count = count_in_place_edits(self._weights)
        model = self.model
        return model.training_revision, in_place_edit_count, self._first_weight.dtype, self.device, model.processor


def stack_features(entries: Sequence[EncodedText], replies: Sequence[EncodedText] = ()) -> TextFeatures:
    """Stack encoded texts on the CPU.

    Args:
        entries: At least one text; a row each.
        replies: The texts that will be scored as candidates. Only their tokens are needed in the vocabulary.
    """
    _, vectors, token_ids, style_features = zip(*entries, strict=True)
    return TextFeatures(
        vectors=torch.from_numpy(np.array(vectors)),
        token_ids=pad_rows(token_ids, PAD_INDEX),
        style_features=torch.from_numpy(np.array(style_features)),
        vocabulary=build_vocabulary(entry.token_ids.tolist() for entry in replies),
    )
