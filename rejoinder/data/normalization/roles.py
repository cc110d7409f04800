"""Classification of role names as asking, answering or system roles."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from .values import make_word_set, normalize_key, tokenize_key

ASSISTANT, USER, SYSTEM = "assistant", "user", "system"

_ASKING_ROLES = make_word_set(
    """user usr human customer client visitor enduser requester requestor contact caller consumer prompter inbound
    incoming kunde kundin cliente klant usuario utilisateur клиент пользователь 客户 顾客 用户 お客様 고객"""
)
_ANSWERING_ROLES = make_word_set(
    """assistant agent support admin operator staff representative rep advisor adviser helpdesk chatbot gpt chatgpt
    outbound outgoing customerservice customercare customersuccess kundenservice berater mitarbeiter agente soporte
    atendente conseiller оператор поддержка 客服 助手 オペレーター 상담원"""
)
# These could as well be a nickname among peers, so they count only if the file also names the other party.
_AMBIGUOUS_ASKING_ROLES = make_word_set("lead buyer guest patient student in received")
_AMBIGUOUS_ANSWERING_ROLES = make_word_set(
    "bot ai model system sys wizard seller host doctor tutor teacher team teammate supervisor claude out sent"
)
_STANDALONE_ROLES = make_word_set("human contact rep inbound incoming outbound outgoing")  # as in "Human Resources"

_SYSTEM_ROLES = make_word_set("system tool action event activity notice")
_CHAT_MODEL_SYSTEM_ROLES = _SYSTEM_ROLES | make_word_set(
    "developer function function_call observation ipython reasoning thinking thought"
)


class Party(NamedTuple):
    """The party that a role name indicates."""

    is_answering: bool
    is_certain: bool
    word: str  # the part of the role that indicates the party


@lru_cache(maxsize=4096)
def get_party(role: str | None) -> Party | None:
    """Return the party of a `role` such as `end-user`, `agent-7` or `support@acme.com`, or `None`."""
    if not role:
        return None
    role = role.partition("@")[0]
    normalized_role = normalize_key(role)
    for is_answering, certain_words, ambiguous_words in (
        (False, _ASKING_ROLES, _AMBIGUOUS_ASKING_ROLES),
        (True, _ANSWERING_ROLES, _AMBIGUOUS_ANSWERING_ROLES),
    ):
        if normalized_role in certain_words or normalized_role in ambiguous_words:
            return Party(is_answering, normalized_role in certain_words, normalized_role)
    if parts := [part for part in tokenize_key(role) if not part.isdigit()]:
        for word in (parts[-1], "".join(parts[:2]), parts[0]):
            if (word in _ANSWERING_ROLES or word in _ASKING_ROLES) and word not in _STANDALONE_ROLES:
                return Party(word in _ANSWERING_ROLES, word != USER, word)  # `user1` and `user2` are peers.
        if parts[-1] == "bot":
            return Party(True, False, "bot")
    return None


def is_non_speaker_role(role: str) -> bool:
    """Return whether `role` can name instructions, events or tool output."""
    return role.casefold() in _CHAT_MODEL_SYSTEM_ROLES


@lru_cache(maxsize=4096)
def normalize_role(role: str | None) -> str:
    """Return `role` stripped and case-folded, or an empty string for `None`."""
    return (role or "").strip().casefold()


def compute_system_mask(roles: Sequence[str | None], file_roles: Collection[str] = ()) -> list[bool]:
    """Find the instructions, notices and tool output in a conversation.

    Args:
        roles: The role of each message.
        file_roles: The case-folded roles of the whole file.

    Returns:
        For each message, whether it is a system message.
    """
    if _CHAT_MODEL_SYSTEM_ROLES.isdisjoint(map(normalize_role, set(roles))):
        return [False] * len(roles)
    names = list(map(normalize_role, roles))
    role_set = {*names, *file_roles}
    if len(role_set) == 1:
        return [False] * len(names)
    if role_set == {USER, SYSTEM}:  # MultiWOZ and similar corpora call the assistant "system".
        first_user_index = names.index(USER) if USER in names else len(names)
        return [index < first_user_index for index in range(len(names))]
    speaker_roles = role_set - _CHAT_MODEL_SYSTEM_ROLES
    system_roles = _CHAT_MODEL_SYSTEM_ROLES if ASSISTANT in speaker_roles or speaker_roles <= {USER} else _SYSTEM_ROLES
    return [name in system_roles for name in names]
