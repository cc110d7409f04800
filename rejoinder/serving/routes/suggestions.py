"""`/suggest` and `/prefetch`."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from ...bank.entries import MAX_REPLY_LENGTH
from ...bank.suggestions import AbstentionReason, Suggestion
from ..dependencies import MetricsDependency, RankerSessionDependency, WatchedBankDependency
from ..errors import ERROR_RESPONSES
from ..schemas import Context, StrictModel, dump_context

MAX_SUGGESTIONS = 20
MAX_VARIABLES = 100
MAX_VARIABLE_NAME_LENGTH = 200
MAX_VARIABLE_VALUE_LENGTH = 1000

FilterValue = str | int | float | bool
VariableName = Annotated[str, Field(max_length=MAX_VARIABLE_NAME_LENGTH)]
VariableValue = Annotated[str, Field(max_length=MAX_VARIABLE_VALUE_LENGTH)]

router = APIRouter(responses=ERROR_RESPONSES)


class SuggestRequest(StrictModel):
    """Every field but `context` is passed to `InferenceSession.suggest` under its name."""

    context: Context
    top_k: int = Field(3, ge=1, le=MAX_SUGGESTIONS)
    where: dict[str, FilterValue | list[FilterValue]] | None = Field(
        None, description="Metadata, or `id`, that an entry must have."
    )
    threshold: float | None = Field(None, ge=0, le=1, description="The minimum confidence. Defaults to the bank's.")
    prefix: str | None = Field(
        None, max_length=MAX_REPLY_LENGTH, description="The agent's draft, to which each `completion` is appended."
    )
    variables: dict[VariableName, VariableValue] | None = Field(
        None, max_length=MAX_VARIABLES, description="Values for placeholders, by name, such as `agent_name`."
    )


class PrefetchRequest(StrictModel):
    context: Context


class SuggestResponse(BaseModel):
    suggestions: list[Suggestion]
    abstention_reason: AbstentionReason | None = Field(description="Why `suggestions` is empty, if it is.")
    is_calibrated: bool = Field(description="Whether the confidences were calibrated on chat logs.")


@router.post("/suggest")
async def suggest_replies(
    body: SuggestRequest,
    watched_bank: WatchedBankDependency,
    session: RankerSessionDependency,
    metrics: MetricsDependency,
) -> SuggestResponse:
    """Returns the bank's best replies under `suggestions`. If the list is empty, `abstention_reason` says why."""
    options = body.model_dump(exclude={"context"})
    suggestions = await session.suggest(watched_bank.bank, dump_context(body.context), **options)
    metrics.record_suggestions(len(suggestions))
    return SuggestResponse.model_validate(suggestions.to_json())


@router.post("/prefetch", status_code=HTTPStatus.NO_CONTENT)
async def prefetch_context(
    body: PrefetchRequest, watched_bank: WatchedBankDependency, session: RankerSessionDependency
) -> None:
    """Encodes a context that ends with the agent's reply, so that `/suggest` is faster when the customer answers."""
    await session.prefetch(watched_bank.bank, dump_context(body.context))
