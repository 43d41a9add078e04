"""Princeton WordNet's noun files, as Debian's `wordnet-base` installs them."""

import dataclasses
import re
from pathlib import Path

RELATIONS = {
    "@": "_hypernym",
    "~": "_hyponym",
    "%p": "_has_part",
    "#p": "_part_of",
    "%m": "_member_meronym",
    "#m": "_member_holonym",
    ";c": "_synset_domain_topic_of",
    "-c": "_member_of_domain_topic",
    "+": "_derivationally_related_form",
}


@dataclasses.dataclass(frozen=True)
class Synset:
    category: int
    """The number of its lexicographer file, such as 5 for animals."""
    lemmas: list[str]
    gloss: str
    links: list[tuple[str, str]]
    """(relation, other synset)."""


def _records(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if not line.startswith(" ")]


def synsets(folder: Path) -> dict[str, Synset]:
    result = {}
    for line in _records(folder / "data.noun"):
        fields, gloss = line.split(" | ", 1)
        offset, category, _, count, *rest = fields.split()
        words = 2 * int(count, 16)
        pointers = [rest[i : i + 3] for i in range(words + 1, len(rest), 4)]
        links = {(RELATIONS[kind], f"n{to}") for kind, to, pos in pointers if pos == "n" and kind in RELATIONS}
        definition = re.split(r'[;:]?\s*"', gloss)[0].strip(" ;")
        lemmas = [lemma.replace("_", " ") for lemma in rest[:words:2]]
        result[f"n{offset}"] = Synset(int(category), lemmas, definition, sorted(links))
    return result


def senses(folder: Path) -> dict[str, list[str]]:
    """Each lemma's synsets, the most frequent first."""
    rows = map(str.split, _records(folder / "index.noun"))
    return {row[0].replace("_", " "): [f"n{offset}" for offset in row[-int(row[2]) :]] for row in rows}


def licence(folder: Path) -> str:
    lines = [line for line in (folder / "data.noun").read_text().splitlines() if line.startswith(" ")]
    return "\n".join(re.sub(r"^\s*\d+ ?", "", line).rstrip() for line in lines)
