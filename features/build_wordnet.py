"""Rebuilds the bundled graph, `mkge_jax/data/wordnet`. See README.md in this folder."""

import argparse
import collections
import random
import shutil
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import wordnet_pictures
import wordnet_source
from PIL import Image, ImageDraw
from wordnet_source import Synset

from mkge_jax.io import named, sources
from mkge_jax.pretrained import extraction, identity, store

SYNSETS = 3200

CREDITS = """\
# Credits and licences of the bundled graph

- Triples, names and glosses are from Princeton WordNet 3.0, under the licence below.
- Pictures whose source in `credits/picture_sources.tsv` starts with `emoji/` are drawn with the Noto Color Emoji font,
  copyright 2013-2017 Google Inc. and Arjen Nienhuis, under the SIL Open Font License 1.1. Its artwork is
  also published under the Apache License 2.0. Their names are Unicode's.
- Those that start with `clipart/` are scaled down from the Open Clip Art Library, whose artists dedicated
  them to the public domain.
- `features` holds the output of facebook/dinov2-small and sentence-transformers/all-MiniLM-L6-v2, both under
  the Apache License 2.0, rounded to float16.

Pictures are linked to synsets automatically, by name. A model then looked at every link on contact sheets and
the ones that it judged wrong were dropped. Some wrong senses will remain.

## WordNet

```
{wordnet}
```

## Noto Color Emoji

```
{noto}
```
"""


def choose(synsets: dict[str, Synset], pictured: list[str], rng: random.Random) -> set[str]:
    """The pictured synsets, all their ancestors, and then neighbours, the better connected first."""
    chosen, queue = set(), list(pictured)
    while queue:
        if (synset := queue.pop()) not in chosen:
            chosen.add(synset)
            queue += [other for relation, other in synsets[synset].links if relation == "_hypernym"]
    while len(chosen) < SYNSETS:
        links = collections.Counter(o for s in sorted(chosen) for _, o in synsets[s].links if o not in chosen)
        ranked = sorted(links, key=lambda other: (-links[other], rng.random()))
        chosen.update(ranked[: min(400, SYNSETS - len(chosen))])
    return chosen


def split(triples: list[tuple[str, str, str]], rng: random.Random) -> dict[str, list[tuple[str, str, str]]]:
    """82 / 9 / 9 at random, except that no entity loses its last training triple."""
    rng.shuffle(triples)
    degree = collections.Counter(end for head, _, tail in triples for end in (head, tail))
    size = round(0.09 * len(triples))
    train, held = [], []
    for head, relation, tail in triples:
        if len(held) < 2 * size and degree[head] > 1 and degree[tail] > 1:
            degree.subtract((head, tail))
            held.append((head, relation, tail))
        else:
            train.append((head, relation, tail))
    rng.shuffle(held)
    return {"train": sorted(train), "valid": sorted(held[:size]), "test": sorted(held[size:])}


def write_table(path: Path, header: tuple[str, ...], rows: list) -> None:
    path.write_text("".join("\t".join(row) + "\n" for row in [header, *rows]))


def write_features(out: Path) -> None:
    graph = sources.load_graph(out)
    with tempfile.TemporaryDirectory() as scratch:
        text, image = (store.Store(Path(scratch), identity.PINNED[name]) for name in ("minilm", "dinov2"))
        extraction.text_features(graph.texts, text)
        extraction.image_features(len(graph.entities), graph.pictures, image)
        for filled in (text, image):
            keys, features = zip(*sorted(filled.read(filled.keys).items()), strict=True)
            folder = out / "features" / filled.identity.slug
            folder.mkdir(parents=True)
            np.savez(folder / "all.npz", keys=np.array(keys, "S"), features=np.array(features, np.float16))


def write_sheets(folder: Path, out: Path, synsets: dict[str, Synset]) -> None:
    """Contact sheets: each picture over the name and gloss of its synset."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = sorted((out / "images").iterdir())
    for start in range(0, len(paths), 96):
        sheet = Image.new("RGB", (12 * 140, 8 * 170), "white")
        for place, path in enumerate(paths[start : start + 96]):
            x, y, synset = place % 12 * 140, place // 12 * 170, synsets[path.stem.split("_")[0]]
            sheet.paste(Image.open(path), (x, y))
            caption = "\n".join([synset.lemmas[0], *textwrap.wrap(synset.gloss, 26)[:2]])
            ImageDraw.Draw(sheet).multiline_text((x, y + 126), caption, "black", spacing=1)
        sheet.save(folder / f"sheet{start // 96}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=Path, default=Path("/usr/share"), help="where the packages are installed")
    parser.add_argument("--sheets", type=Path, help="also write contact sheets to this folder")
    args = parser.parse_args()
    Image.MAX_IMAGE_PIXELS = None  # A few clip art files are enormous.

    wordnet, rng = args.share / "wordnet", random.Random(0)
    synsets = wordnet_source.synsets(wordnet)
    pictures = wordnet_pictures.link(args.share, synsets, wordnet_source.senses(wordnet))
    chosen = choose(synsets, list(pictures), rng)
    triples = [(s, r, o) for s in sorted(chosen) for r, o in synsets[s].links if o in chosen and o != s]
    linked = sorted({head for head, _, _ in triples})

    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        for name, rows in split(triples, rng).items():
            write_table(out / f"{name}.tsv", ("head", "relation", "tail"), rows)
        described = [(s, ", ".join(synsets[s].lemmas), synsets[s].gloss) for s in linked]
        write_table(out / "entities.tsv", ("id", "name", "description"), described)
        (out / "images").mkdir()
        credited = []
        for synset in linked:
            for number, candidate in enumerate(pictures.get(synset, [])):
                name = f"{synset}_{number}.webp"
                wordnet_pictures.draw(candidate, args.share).save(out / "images" / name, quality=80)
                credited.append((name, candidate.source))
        (out / "credits").mkdir()
        write_table(out / "credits/picture_sources.tsv", ("picture", "source"), credited)
        noto = (args.share / "doc/fonts-noto-color-emoji/copyright").read_text().strip()
        (out / "CREDITS.md").write_text(CREDITS.format(wordnet=wordnet_source.licence(wordnet), noto=noto))
        write_features(out)
        if args.sheets:
            write_sheets(args.sheets, out, synsets)
        shutil.rmtree(named.BUNDLED, ignore_errors=True)
        shutil.copytree(out, named.BUNDLED)
        named.BUNDLED.chmod(0o755)


if __name__ == "__main__":
    main()
