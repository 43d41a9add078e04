"""Openly licensed pictures, linked to noun senses by their names."""

import collections
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from wordnet_source import Synset

SIDE = 128
PER_SYNSET = 2
ANIMAL, ARTIFACT, BODY, FOOD, OBJECT, PERSON, PHENOMENON, PLANT = 5, 6, 8, 13, 17, 18, 19, 20

# The categories in which a name is looked up, in order, by the start of the picture's group.
CATEGORIES = {
    "emoji/animal": (ANIMAL,),
    "emoji/plant": (PLANT,),
    "emoji/food-marine": (ANIMAL,),
    "emoji/food": (FOOD, PLANT),
    "emoji/drink": (FOOD, ARTIFACT),
    "emoji/body-parts": (BODY,),
    "emoji/person-role": (PERSON,),
    "emoji/person-fantasy": (PERSON,),
    "emoji/place-geographic": (OBJECT,),
    "emoji/sky": (OBJECT, PHENOMENON, ARTIFACT),
    **{
        f"emoji/{group}": (ARTIFACT,)
        for group in [
            "dishware",
            "place-building",
            "place-religious",
            "place-other",
            "transport-ground",
            "transport-water",
            "transport-air",
            "hotel",
            "time",
            "event",
            "award",
            "sport",
            "game",
            "arts",
            "clothing",
            "sound",
            "music",
            "phone",
            "computer",
            "light",
            "book",
            "money",
            "mail",
            "writing",
            "office",
            "lock",
            "tool",
            "science",
            "medical",
            "household",
            "other-object",
        ]
    },
    "clipart/animals": (ANIMAL,),
    "clipart/food": (FOOD, PLANT),
    "clipart/plants": (PLANT,),
    "clipart/people/bodypart": (BODY,),
    "clipart/people/clothing": (ARTIFACT,),
    **{
        f"clipart/{group}": (ARTIFACT,)
        for group in [
            "buildings",
            "computer/hardware",
            "containers",
            "education",
            "electronics",
            "office",
            "recreation",
            "science",
            "tools",
            "transportation",
        ]
    },
    "clipart/unsorted": (ANIMAL, FOOD, ARTIFACT),
}


@dataclasses.dataclass(frozen=True)
class Candidate:
    source: str
    """`emoji/<subgroup>/<name>` or `clipart/<path>`."""
    phrases: list[str]
    """What it may show, the likeliest first."""
    content: str | Path


def emoji(share: Path) -> Iterator[Candidate]:
    group = ""
    for line in (share / "unicode/emoji/emoji-test.txt").read_text().splitlines():
        if line.startswith("# subgroup: "):
            group = line.removeprefix("# subgroup: ")
        elif match := re.search(r"; fully-qualified +# (\S+) E[\d.]+ ([^:]+)$", line):
            words = match[2].lower().removesuffix(" face").split()
            phrases = [" ".join(words[start:]) for start in range(len(words))]
            if not re.search(r" (with|of|in|on|at|and) |^(wo)?man ", match[2]):
                yield Candidate(f"emoji/{group}/{match[2]}", phrases, match[1])


def clipart(share: Path) -> Iterator[Candidate]:
    root = share / "openclipart/png"
    for path in sorted(root.rglob("*.png")):
        words = re.findall("[a-z]+", path.stem.lower())
        # A file's name starts with its subject and may end with its artist.
        phrases = [" ".join(words[:end]) for end in (3, 2)] + words[:1] + words[1:2] * (len(words) == 2)
        if not path.is_symlink():
            yield Candidate(f"clipart/{path.relative_to(root)}", phrases, path)


def link(share: Path, synsets: dict[str, Synset], senses: dict[str, list[str]]) -> dict[str, list[Candidate]]:
    """Gives each picture to its name's most frequent sense among the categories of its group."""
    linked = collections.defaultdict(list)
    for candidate in [*emoji(share), *clipart(share)]:
        categories = next((c for start, c in CATEGORIES.items() if candidate.source.startswith(start)), ())
        matches = (
            synset
            for phrase in candidate.phrases
            for category in categories
            for form in (phrase, phrase.removesuffix("s"))
            for synset in senses.get(form, [])
            if len(form) > 1 and synsets[synset].category == category
        )
        if synset := next(matches, None):
            linked[synset].append(candidate)
    wrong = set(Path(__file__).with_name("wrong_senses.txt").read_text().splitlines())
    kept = {synset: [c for c in own[:PER_SYNSET] if c.source not in wrong] for synset, own in linked.items()}
    return {synset: own for synset, own in sorted(kept.items()) if own}


def draw(candidate: Candidate, share: Path) -> Image.Image:
    """The picture on a white square, with the margin that the encoders crop away."""
    if isinstance(candidate.content, Path):
        image = Image.open(candidate.content).convert("RGBA")
    else:
        font = ImageFont.truetype(share / "fonts/truetype/noto/NotoColorEmoji.ttf", 109)
        image = Image.new("RGBA", (136, 128))
        ImageDraw.Draw(image).text((0, 0), candidate.content, font=font, embedded_color=True)
    image = image.crop(image.getbbox())
    image.thumbnail((SIDE * 7 // 8, SIDE * 7 // 8), Image.Resampling.LANCZOS)
    square = Image.new("RGB", (SIDE, SIDE), "white")
    square.paste(image, ((SIDE - image.width) // 2, (SIDE - image.height) // 2), image)
    return square
