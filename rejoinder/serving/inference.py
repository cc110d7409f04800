"""A request's access to the model: validation, chunking, and cancellation when the client disconnects."""

import asyncio
import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.requests import ClientDisconnect, Request

from ..bank.reply_bank import ReplyBank
from ..bank.suggestions import Suggestions
from ..data.examples import Group, Message, parse_context, parse_group
from ..inference.predictor import Prediction, Predictor
from ..inference.text_checks import check_group_coverage
from .batching import Batcher, BatchFunction, Chunk

MAX_CPU_BATCH_CHARACTERS = 8192
_MAX_ACCELERATOR_BATCH_CHARACTERS = 16 * MAX_CPU_BATCH_CHARACTERS
_CONTEXT_COST_WEIGHT = 0.25  # In a live chat, most turns of a context are cached.


class _SuggestInput(NamedTuple):
    context: list[Message]
    prefix: str | None
    variables: dict[str, str] | None


@dataclass(frozen=True)
class InferenceSession:
    """Runs the model for one HTTP request, whose body has been read."""

    predictor: Predictor
    batcher: Batcher
    request: Request

    async def predict(self, turns: list[Any], candidates: list[str], question: str | None = None) -> Prediction:
        """Score the candidates in chunks, between which other requests run.

        Args:
            turns: The context, as strings or message dicts.
            candidates: Replies, or the options of `question`.
            question: For a `Reader`.

        Returns:
            The results, in the order of `candidates`.
        """
        group = parse_group({"context": turns, "candidates": candidates, "question": question}, labelled=False)
        self._check_vocabulary(group)
        context_cost = self._estimate_context_cost(group.context)
        chunks = [
            Chunk({"context": group.context, "candidates": texts, "question": question}, context_cost + cost)
            for texts, cost in self._split_candidates(candidates)
        ]
        prediction = Prediction()
        for chunk_prediction in await self._submit_chunks("predict", self._predict_batch, chunks):
            prediction.extend(chunk_prediction)
        return prediction

    async def suggest(
        self, bank: ReplyBank, turns: list[Any], prefix: str | None, variables: dict[str, str] | None, **options: Any
    ) -> Suggestions:
        """Return the result of `bank.suggest`. Requests with equal `options` are batched, whatever their prefixes."""
        context = parse_context(turns)
        self._check_vocabulary(Group(context, []))

        def suggest_batch(inputs: Sequence[_SuggestInput]) -> list[Suggestions]:
            contexts, prefixes, variable_maps = zip(*inputs, strict=True)
            return list(bank.suggest_many(contexts, prefixes=prefixes, variables=variable_maps, **options))

        chunk = Chunk(_SuggestInput(context, prefix, variables), self._estimate_context_cost(context))
        (suggestions,) = await self._submit_chunks((id(bank), json.dumps(options)), suggest_batch, [chunk])
        return suggestions

    async def prefetch(self, bank: ReplyBank, turns: list[Any]) -> None:
        """Run `bank.prefetch` in the queue of the other requests."""
        context = parse_context(turns)
        chunk = Chunk(context, self._estimate_context_cost(context))
        await self._submit_chunks((id(bank), "prefetch"), lambda contexts: list(map(bank.prefetch, contexts)), [chunk])

    def _check_vocabulary(self, group: Group) -> None:
        """Check one request alone, so that its outcome doesn't depend on the other requests in its batch."""
        check_group_coverage([group], self.predictor.model.processor)

    def _predict_batch(self, examples: Sequence[dict[str, Any]]) -> list[Prediction]:
        return list(self.predictor.predict(examples, check_vocabulary=False))

    def _get_max_batch_characters(self) -> int:
        is_cpu = self.predictor.model.device.type == "cpu"
        return MAX_CPU_BATCH_CHARACTERS if is_cpu else _MAX_ACCELERATOR_BATCH_CHARACTERS

    def _estimate_context_cost(self, context: list[Message]) -> float:
        character_count = sum(len(message["content"]) for message in context)
        return _CONTEXT_COST_WEIGHT * character_count / self._get_max_batch_characters()

    def _split_candidates(self, candidates: list[str]) -> Iterator[tuple[list[str], float]]:
        """Yield consecutive candidates and their cost, within the character and candidate limits of a batch."""
        max_characters = self._get_max_batch_characters()
        texts: list[str] = []
        total_cost = 0.0
        for text in candidates:
            cost = max(len(text) / max_characters, 1 / self.predictor.batch_size)
            if texts and total_cost + cost > 1:
                yield texts, total_cost
                texts = []
                total_cost = 0.0
            texts.append(text)
            total_cost += cost
        yield texts, total_cost

    async def _submit_chunks[Input, Output](
        self, batch_key: Hashable, function: BatchFunction[Input, Output], chunks: Sequence[Chunk[Input]]
    ) -> list[Output]:
        inference_task = asyncio.create_task(self.batcher.submit(batch_key, function, chunks))
        # After the body, the only ASGI message that can arrive is `http.disconnect`.
        disconnect_task = asyncio.ensure_future(self.request.receive())
        try:
            await asyncio.wait([inference_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
            if not inference_task.done():
                raise ClientDisconnect
            return inference_task.result()
        finally:
            inference_task.cancel()
            disconnect_task.cancel()
