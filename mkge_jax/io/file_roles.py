"""What a file of an update holds, going by the words in its name, as in `withdrawn-march.csv`."""

import re
from pathlib import Path

from mkge_jax.io import entity_files, merges
from mkge_jax.io.triples.reader import WITHDRAWN

REMOVED, MERGED, ENTITIES, ATTRIBUTES, FACTS = "removed", "merged", "entities", "attributes", "facts"
FALSE_WORDS = ("negatives", "negative", "neg", "false")
_WITHDRAWING = {"withdrawn", "withdraw", "withdrawal", "withdrawals", "retracted", "retract", "retractions"}
_REMOVING = {"removed", "remove", "removal", "removals", "deleted", "delete", "deletes", "deletions"}
_MERGING = {"merged", "merge", "merges", "duplicates"}
_OF_TRIPLES = {"triples", "facts", "links", "edges", "relation", "relations", "relationships", "train", "valid", "test"}


def words(path: Path) -> list[str]:
    """The words of a file's name in lower case, without its suffix and numbers."""
    stem = Path(re.sub(r"(?i)\.gz$", "", path.name)).stem
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower())


def of_change(path: Path) -> str:
    """`WITHDRAWN`, `REMOVED`, `MERGED`, `ENTITIES`, `ATTRIBUTES` or `FACTS`."""
    found = words(path)
    if _WITHDRAWING.intersection(found) or "negatives" in found or found and found[-1] in FALSE_WORDS:
        return WITHDRAWN
    if _REMOVING.intersection(found):
        return REMOVED
    if _MERGING.intersection(found) and merges.has_merges(path):
        return MERGED
    if _OF_TRIPLES.intersection(found):
        return FACTS
    if ATTRIBUTES in found:
        return ATTRIBUTES
    is_entities = path.suffix != ".dict" and {*found, path.name.lower().split(".")[0]}.intersection(entity_files.STEMS)
    if is_entities:
        return ENTITIES
    return MERGED if _MERGING.intersection(found) and not merges.has_triples(path) else FACTS
