"""Assignment of each message to the asking or the answering party, by rules inferred once for a file."""

import operator
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, compress, islice

from ..errors import DataError, format_flag
from ..examples import Conversation, Example, Group
from ..options import ALL_ROLES, ParseStats, ReadOptions
from .category_filter import CategoryFilter
from .raw_conversation import RawConversation, RawMessage
from .roles import USER, compute_system_mask, get_party, normalize_role
from .values import NULL_STRINGS, normalize_key

_SAMPLE_SIZE = 1000
_MIN_PARTY_RATIO = 0.25  # of all messages: one `admin` in a channel doesn't make the others customers
_MIN_AMBIGUOUS_PARTY_RATIO = 0.15
_GET_ATTRIBUTES = operator.attrgetter("attributes")
_GET_SPEAKER = operator.attrgetter("speaker")


def assign_parties(
    name: object, parsed_items: Iterable[RawConversation | Group], options: ReadOptions, stats: ParseStats
) -> Iterator[Example]:
    """Convert the parsed items of one file to examples. The rules are inferred from the first 1,000.

    Args:
        name: The file's name, for error messages.
        parsed_items: Ordered raw conversations, and groups.
        options: The user's roles and reply role.
        stats: Counts what is dropped.
    """
    items, resolver = iter(parsed_items), PartyResolver(options, stats)
    for item in items:
        if isinstance(item, RawConversation):
            sample = [item, *islice(items, _SAMPLE_SIZE)]
            resolver.fit([thread for thread in sample if isinstance(thread, RawConversation)])
            items = chain(sample, items)
            break
        yield resolver.resolve_group(item)
    for item in items:
        try:
            yield resolver.resolve_group(item) if isinstance(item, Group) else resolver.resolve_conversation(item)
        except DataError as error:
            raise DataError(f"{name}{item.location if isinstance(item, RawConversation) else ''}: {error}") from None


class PartyResolver:
    """Applies the roles and parties of one file."""

    def __init__(self, options: ReadOptions, stats: ParseStats) -> None:
        self._options, self._notes = options, stats
        self._get_role = lru_cache(maxsize=4096)(options.get_role)
        self._get_cached_parties = lru_cache(maxsize=4096)(self._resolve_parties)
        self._category_filter = CategoryFilter()
        self._has_attributes = False
        self._sample_reasons: dict[int, list[str | None]] = {}  # by the `id` of a conversation that `fit` has observed
        self._file_roles: set[str] = set()
        self._named_parties: set[bool] = set()  # as values of `Party.is_answering`
        self._answering_word, self._use_directions = ALL_ROLES, True

    def fit(self, threads: list[RawConversation]) -> None:
        """Infer from the sample `threads` which parties the file names."""
        dialogues = [
            [(message.speaker, message.is_answering) for message in thread.messages if not message.hidden]
            for thread in threads
        ]
        # A `direction` that is constant in a conversation describes the whole call.
        directions = [
            {direction for _, direction in dialogue}
            for dialogue in dialogues
            if len({speaker for speaker, _ in dialogue}) > 1
        ]
        self._use_directions = directions.count({True}) + directions.count({False}) <= len(directions) / 2
        counts: Counter[tuple[str | None, bool | None]] = Counter()
        for (speaker, direction), count in Counter(chain.from_iterable(dialogues)).items():
            counts[self._get_role(speaker), direction if self._use_directions else None] += count
        self._file_roles = {normalize_role(role) for role, _ in counts}
        # After a user's turn, so that a "system" that answers is distinguished from one that instructs.
        leading_roles = [USER] if USER in self._file_roles else []
        system_mask = compute_system_mask([*leading_roles, *(role for role, _ in counts)])[len(leading_roles) :]
        for key in list(compress(counts, system_mask)):
            del counts[key]

        certain_counts: Counter[bool] = Counter()
        ambiguous_counts: Counter[bool] = Counter()
        for (role, direction), count in reversed(counts.most_common()):
            if direction is not None:
                certain_counts[direction] += count
            elif party := get_party(role):
                (certain_counts if party.is_certain else ambiguous_counts)[party.is_answering] += count
                self._answering_word = party.word if party.is_answering else self._answering_word
        has_both_parties = all(
            certain_counts[party] or ambiguous_counts[party] > _MIN_AMBIGUOUS_PARTY_RATIO * counts.total()
            for party in (False, True)
        )
        party_counts = certain_counts + ambiguous_counts if has_both_parties else certain_counts
        if party_counts.total() >= _MIN_PARTY_RATIO * counts.total():
            self._named_parties = set(party_counts)
        self._has_attributes = any(message.attributes for thread in threads for message in thread.messages)
        for thread in threads if self._has_attributes else ():
            reasons = self._observe_attributes(thread.messages)
            if self._category_filter.has_manual_replies:  # Until then, automatic messages are undecided.
                self._sample_reasons[id(thread)] = reasons

    def _observe_attributes(self, messages: list[RawMessage]) -> list[str | None]:
        """Return for each message the reason to exclude it by its type or status, or `None`."""
        roles = list(map(self._get_role, map(_GET_SPEAKER, messages)))
        system_mask = compute_system_mask(roles, self._file_roles)
        indexes = [index for index, message in enumerate(messages) if not (message.hidden or system_mask[index])]
        if not indexes:
            return [None] * len(messages)
        answering = None
        with suppress(DataError):  # A message without a party may be one that is excluded.
            answering = self._compute_answering_mask(
                [roles[i] for i in indexes], [messages[i].is_answering for i in indexes]
            )
        reasons = self._category_filter.observe([messages[index] for index in indexes], answering)
        return list(map(dict(zip(indexes, reasons, strict=True)).get, range(len(messages))))

    def resolve_group(self, group: Group) -> Group:
        """Apply the user's roles to the context of `group`, in place."""
        if self._options.roles:
            group.context = [{"role": self._get_role(t["role"]), "content": t["content"]} for t in group.context]
        return group

    def resolve_conversation(self, thread: RawConversation) -> Conversation:
        """Return `thread` as an example, without notes, system messages and unsent messages."""
        if self._has_attributes or any(map(_GET_ATTRIBUTES, thread.messages)):
            reasons = self._sample_reasons.pop(id(thread), None) or self._observe_attributes(thread.messages)
            self._category_filter.check_unknown_values()
            if any(reasons):
                self._notes.update(filter(None, reasons))
                thread = _drop_messages(thread, list(map(bool, reasons)))
        return self._build_conversation(thread)

    def _build_conversation(self, thread: RawConversation) -> Conversation:
        if not thread.messages:
            return Conversation([], thread.name)
        speakers, texts, hidden, directions, context_only, authors = islice(zip(*thread.messages, strict=True), 6)
        roles = list(map(self._get_role, speakers)) if self._options.roles else speakers
        system_mask = compute_system_mask(roles, self._file_roles)
        if True in hidden or True in system_mask:
            self._notes["system and tool messages left out"] += sum(map(operator.gt, system_mask, hidden, strict=True))
            return self._build_conversation(
                _drop_messages(thread, list(map(operator.or_, hidden, system_mask, strict=True)))
            )
        if self._options.roles:  # A party from `--role` overrides the file's direction field.
            directions = tuple(
                None if role != speaker and get_party(role) else direction
                for role, speaker, direction in zip(roles, speakers, directions, strict=True)
            )
        answering = self._compute_answering_mask(roles, directions)
        if answering is None and self._options.reply_role is None and any(map(_is_customer_role, set(roles))):
            context_only = tuple(map(operator.or_, context_only, map(_is_customer_role, roles), strict=True))
        if not all(authors):
            authors = tuple(a or s for a, s in zip(authors, speakers, strict=True)) if any(authors) else speakers
        return Conversation(
            [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)],
            thread.name,
            thread.first_reply,
            answering,
            list(compress(range(len(texts)), context_only)),
            authors,
            thread.customer or _infer_customer(authors, answering),
        )

    def _compute_answering_mask(
        self, roles: Sequence[str | None], directions: Sequence[bool | None]
    ) -> list[bool] | None:
        reply_role = self._options.reply_role
        if reply_role == ALL_ROLES or (reply_role is None and (not self._named_parties or self._options.unanswered)):
            return None
        if reply_role is not None:
            return [_has_role(role, reply_role) for role in roles]
        if not self._use_directions or directions.count(None) == len(directions):
            return list(map(self._get_cached_parties(frozenset(roles), frozenset()).__getitem__, roles))
        undirected_roles = frozenset(
            role for role, direction in zip(roles, directions, strict=True) if direction is None
        )
        parties = self._get_cached_parties(undirected_roles, frozenset(directions))
        return [
            parties[role] if direction is None else direction for role, direction in zip(roles, directions, strict=True)
        ]

    def _resolve_parties(
        self, roles: frozenset[str | None], directions: frozenset[bool | None]
    ) -> dict[str | None, bool]:
        """Return for each of a conversation's `roles` whether it is the answering party."""
        known_parties = {role: party for role in roles if (party := get_party(role))}
        parties = {role: party.is_answering for role, party in known_parties.items()}
        asking_words = {party.word for party in known_parties.values() if party.is_certain and not party.is_answering}
        if (
            USER in asking_words
            and len(asking_words) > 1
            and True not in parties.values()
            and True not in self._named_parties
        ):
            # Some help desks call their own staff users.
            role_list = " and ".join(map(repr, sorted(asking_words)))
            raise DataError(f"{role_list} both seem to ask: say who answers, as with {format_flag('reply-role', USER)}")
        present_parties = {*parties.values(), *directions}
        for role in sorted(roles - known_parties.keys(), key=str):
            # If a file names only one party, as in `Customer` and `Ann`, other speakers are the other party.
            if (
                len(self._named_parties) == 1
                and self._named_parties <= present_parties
                and (role or True in self._named_parties)
            ):
                parties[role] = True not in self._named_parties
            elif len(self._named_parties) == 1 and len(roles) == 1 and role:
                parties[role] = False
            else:
                raise self._make_unknown_party_error(role)
        return parties

    def _make_unknown_party_error(self, role: str | None) -> DataError:
        reply_role_flag = format_flag("reply-role", self._answering_word)
        if not role:
            return DataError(
                f"a message has no role, though others say who asks or answers: fill it in, or pass {reply_role_flag}"
            )
        return DataError(
            f"the role {reprlib.repr(role)} neither asks nor answers: pass {reply_role_flag}, or assign a party with "
            f"{format_flag('role', 'customer', role)} or {format_flag('role', 'agent', role)}"
        )


def _drop_messages(thread: RawConversation, drop_mask: list[bool]) -> RawConversation:
    messages = [message for message, is_dropped in zip(thread.messages, drop_mask, strict=True) if not is_dropped]
    return replace(thread, messages=messages, first_reply=thread.first_reply - sum(drop_mask[: thread.first_reply]))


@lru_cache(maxsize=4096)
def _has_role(role: str | None, reply_role: str) -> bool:
    party = get_party(role)
    return (role or "").casefold() == reply_role.casefold() or (
        party is not None and party.word == reply_role.casefold()
    )


@lru_cache(maxsize=4096)
def _is_customer_role(role: str | None) -> bool:
    party = get_party(role)
    return party is not None and party.is_certain and not party.is_answering


def _infer_customer(authors: Sequence[str | None], answering: list[bool] | None) -> str | None:
    """Return the first author of the asking party, unless that is only a role name."""
    if answering is None or False not in answering:
        return None
    return _get_person_name(authors[answering.index(False)])


@lru_cache(maxsize=4096)
def _get_person_name(author: str | None) -> str | None:
    if author is None or author.casefold() in NULL_STRINGS or author.casefold() in ("you", "me", "anonymous"):
        return None
    party = get_party(author)
    return None if party and party.word == normalize_key(author) else author
