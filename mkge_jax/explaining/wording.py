"""Entities, facts and counts in words. A fact is always written `head —relation→ tail`."""

import collections
import os
import re
from collections.abc import Iterable, Sequence

from mkge_jax.explaining import links
from mkge_jax.explaining.reason import Count, Part, Phrase
from mkge_jax.graph import labels, words
from mkge_jax.graph.graph import Graph
from mkge_jax.progress import clipped
from mkge_jax.rules import mentions

_NAMED, _LONGEST_QUALIFIER = 3, 32
_MENTIONS = {
    links.SAME_NAME: "{source} and {target} have a name in common",
    links.ENDS_IN_NAME: "the name of {source} ends in that of {target}",
    links.SAME_STEM: "the names of {source} and {target} begin alike",
    links.EARLY_MENTION: "the description of {source} mentions {target} near its start",
    links.MENTION: "the description of {source} mentions {target}",
}


class Wording:
    def __init__(self, graph: Graph):
        self._graph = graph

    def name(self, entity: int) -> str:
        return labels.first_name(self._graph.names[entity]) or _without_address(self._graph.entities[entity])

    def relation(self, role: int) -> str:
        return _without_address(self._graph.relations[role % len(self._graph.relations)])

    def fact(self, anchor: Phrase, role: int, answer: Phrase) -> Phrase:
        head, tail = (anchor, answer) if role < len(self._graph.relations) else (answer, anchor)
        return [*head, f" —{self.relation(role)}→ ", *tail]

    def holding(self, role: int) -> str:
        """Follows a plural, and narrows it to the entities that have an answer in this role."""
        relation = self.relation(role)
        return f"with {relation} facts" if role < len(self._graph.relations) else f"that {relation} facts lead to"

    def mention(self, source: int, sort: int, target: int) -> Phrase:
        """It quotes the words that matched, wherever they are not the names by which the two are shown."""
        theirs, own = self._aliases(target), self._aliases(source)
        if sort == links.SAME_NAME and (shared := [text for key, text in own.items() if key in theirs]):
            return [source, " and ", target, f" are both called “{shared[0]}”"]
        if sort == links.SAME_STEM:
            pairs = [(len(os.path.commonprefix([a[0], b[0]])), a, b) for a in own for b in theirs if len(a + b) == 2]
            matches = [(own[a], theirs[b]) for _, a, b in sorted(pairs, key=lambda pair: -pair[0])]
        elif sort == links.ENDS_IN_NAME:
            matches = [(own[a], theirs[b]) for a in own for b in theirs if a[1:][-len(b) :] == b]
        else:
            description = words.phrase(self._graph.descriptions[source])
            matches = [("", theirs[b]) for b in theirs if _holds(description, b)]
        own_alias, alias = matches[0] if matches else ("", "")
        return _filled(_MENTIONS[sort], self._called(source, own_alias), self._called(target, alias))

    def _aliases(self, entity: int) -> dict[tuple[str, ...], str]:
        aliases = [alias.strip() for alias in self._graph.names[entity].split(",")]
        return {words.phrase(alias): alias for alias in aliases if words.phrase(alias)}

    def _called(self, entity: int, alias: str) -> Phrase:
        return [entity] if not alias or alias == self.name(entity) else [entity, f" (as “{alias}”)"]

    def plural(self, kind: str) -> str:
        if not re.fullmatch("[A-Za-z][a-z]+", kind):
            return f"“{kind}” entities" if kind else "entities"
        if re.search("(ss|x|ch|sh)$", kind):
            return f"{kind}es"
        return re.sub("(?<=[^aeiou])y$", "ie", kind).removesuffix("s") + "s"

    def such_pairs(self, head: int, tail: int, count: Count, outcome: str) -> str:
        """The sentence for a count among pairs of the same kinds as these two."""
        kinds = self._graph.kinds
        pair = f"such {kinds[head]}–{kinds[tail]} pair" if kinds and kinds[head] and kinds[tail] else "such pair"
        if count.cases == 1:
            return f" The only other {pair} is {outcome}."
        cases = f"a sample of {count.cases:,}" if count.sampled else f"the {count.cases:,} other"
        return f" Of {cases} {pair}s, {count.hits:,} {'is' if count.hits == 1 else 'are'} {outcome}."

    def parts(self, phrases: Sequence[Phrase], ends: Sequence[int]) -> list[tuple[Part, ...]]:
        """The reasons for the triple with these `ends`. Namesakes among their entities are told apart.

        All names are quoted if one of them could be taken for part of the sentence.
        """
        names = self._distinct_names({*ends, *(item for each in phrases for item in each if isinstance(item, int))})
        if any(name[:1].islower() or ", " in name or " and " in name for name in names.values()):
            phrases = [[piece for item in each for piece in _quoted(item)] for each in phrases]
        return [tuple(self._joined(phrase, names)) for phrase in phrases]

    def _joined(self, phrase: Phrase, names: dict[int, str]) -> list[Part]:
        parts: list[Part] = []
        for item in phrase:
            if isinstance(item, int):
                parts.append(Part(names[item], self._graph.entities[item]))
            elif parts and parts[-1].entity is None:
                parts[-1] = Part(parts[-1].text + item)
            elif item:
                parts.append(Part(item))
        return parts

    def _distinct_names(self, entities: Iterable[int]) -> dict[int, str]:
        """Namesakes get their kinds, or else the beginnings of their descriptions, or else their ids."""
        graph, bearers, names = self._graph, collections.defaultdict(list), {}
        for entity in entities:
            names[entity] = self.name(entity)
            bearers[names[entity].casefold()].append(entity)
        for namesakes in (group for group in bearers.values() if len(group) > 1):
            options = [
                [clipped(column[entity], _LONGEST_QUALIFIER) for entity in namesakes]
                for column in (graph.kinds, graph.descriptions)
                if column
            ]
            distinct = (each for each in options if all(each) and len(set(each)) == len(each))
            qualifiers = next(distinct, [graph.entities[entity] for entity in namesakes])
            for entity, qualifier in zip(namesakes, qualifiers, strict=True):
                names[entity] += f" ({qualifier})"
        return names

    def rule_step(self, source: str, link_type: int, target: str) -> str:
        """A link of a mined rule between two variables. `rules.links` has the types."""
        direction, sort = divmod(link_type - 2 * len(self._graph.relations), mentions.SORTS)
        if direction < 0:
            return "".join(map(str, self.fact([source], link_type, [target])))
        source, target = (target, source) if direction else (source, target)
        return _MENTIONS[links.SORT_OF_MINED[sort]].format(source=source, target=target)


def listed(entities: Sequence[int]) -> Phrase:
    """`A, B and C`, or `A, B, C and 4 more`."""
    named: list[str | int] = [*entities]
    if len(named) > _NAMED + 1:
        named[_NAMED:] = [f"{len(entities) - _NAMED:,} more"]
    *others, last = named
    return [*[item for entity in others for item in (", ", entity)][1:], " and ", last] if others else [last]


def among(hits: Sequence[int], count: Count) -> Phrase:
    """Follows a sentence that names the hits, and comes before a plural: `They are 4 of the 5 `."""
    if count.hits == count.cases and not count.sampled:
        return [f"They are the {count.cases:,} "]
    share = f"{count.hits:,} of {'a sample of' if count.sampled else 'the'} {count.cases:,} "
    return [hits[0], f" is {share}"] if count.hits == 1 else [f"They are {share}"]


def number(value: float) -> str:
    """A year has no comma."""
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:g}"


def capitalised(phrase: Phrase) -> Phrase:
    first, *rest = (item for item in phrase if item != "")
    return [first[0].upper() + first[1:] if isinstance(first, str) else first, *rest]


def _quoted(item: str | int) -> Phrase:
    return ["“", item, "”"] if isinstance(item, int) else [item]


def _filled(template: str, source: Phrase, target: Phrase) -> Phrase:
    ends = {"{source}": source, "{target}": target}
    return [item for piece in re.split(r"(\{\w+\})", template) for item in ends.get(piece, [piece])]


def _holds(text: tuple[str, ...], phrase: tuple[str, ...]) -> bool:
    return any(text[start : start + len(phrase)] == phrase for start in range(len(text)))


def _without_address(label: str) -> str:
    return labels.end_of(label) if label.startswith(("http://", "https://")) else label
