"""Data sets known by name: the bundled graph, and three benchmarks pinned by commit and checksum."""

import dataclasses
from pathlib import Path

from mkge_jax import files
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity
from mkge_jax.io import folders
from mkge_jax.io.parts import Parts

BUNDLED = Path(__file__).parents[1] / "data/wordnet"
HOST = "https://raw.githubusercontent.com"


@dataclasses.dataclass(frozen=True)
class Download:
    address: str
    sha256: str

    @property
    def name(self) -> str:
        return self.address.rsplit("/", 1)[1]


_TRANSAE = "ksolaiman/TransAE/ff28b0426910ab0c2b67e9eb24a8626106bd7327/WN9-IMG_IKRL"
_KG_BERT = "yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/WN18RR"
_OPENKE = "thunlp/OpenKE/64c4ec8157abfc39112772e9825a349091da45f1/benchmarks/FB15K237"
_VILLMOW = "villmow/datasets_knowledge_embedding/9e392453d6804d1f51c13e5650ae58ed48b638d5/FB15k-237"
_GLOSSES = Download(f"{_KG_BERT}/entity2text.txt", "8f5c6f11753dafa879917b9bdf73d398ceb3bd4bed8d5553177e1e0f2c37521f")

DOWNLOADS = {
    "wn9": [
        Download(f"{_TRANSAE}/train.txt", "45a9512aa7f2b90063eaa9d5165af1886d04cea0b2743ceeb76542a83e5e8201"),
        Download(f"{_TRANSAE}/valid.txt", "b01bc7cf0bb80d58dfa59d71394b0e89a06b58c4539a43c261e944f761d9dd08"),
        Download(f"{_TRANSAE}/test.txt", "99b99adf2be1777cbf90588e98ce61ae78341db0cf02a2c78d2356efc385e2f8"),
        _GLOSSES,
    ],
    "wn18rr": [
        Download(f"{_KG_BERT}/train.tsv", "038612e783c215ee5f3ca9fbfca27b8d0739be1028fe4ee7c174aecf0b83d5df"),
        Download(f"{_KG_BERT}/dev.tsv", "453ce7202afa58094a04d2b1560ee2b02660f1c260b32ce6651c8ccedd1028ab"),
        Download(f"{_KG_BERT}/test.tsv", "0383bceaaa1096cf3c03ec021ed0048068e2355dbfc0239b292cefdac821cec5"),
        _GLOSSES,
    ],
    "fb15k237": [
        Download(f"{_OPENKE}/train2id.txt", "5f44223a02b39b8e398e77a787feb4f06e9ffccf1ae87047bbf38fcc8cc08bd2"),
        Download(f"{_OPENKE}/valid2id.txt", "7d21e778de4369d5348f5cff23a08dc847ab5fce4b5f07c80113297d2dc60a86"),
        Download(f"{_OPENKE}/test2id.txt", "6027e649c1716ac9c1ef2f24672a416aa277aff3e14850ef915ac5a21df70417"),
        Download(f"{_OPENKE}/entity2id.txt", "e4546cfdcd0b9bd0151cc0f6ef2edee29eb2bb55a3d47e668194999c036fba0d"),
        Download(f"{_OPENKE}/relation2id.txt", "fefd26d6cd5ff9d360efe5360c11bf112d019f42b3acf165a5c04aa2b66a42d9"),
        Download(
            f"{_VILLMOW}/entity2wikidata.json", "80e74bb002fb9ca0ecd3d63879a3a51121db855d312a101917a1ffb6aed2fea9"
        ),
    ],
}


def fetch(name: str) -> Path:
    folder = files.cache_dir() / "data" / name
    try:
        for file in DOWNLOADS[name]:
            files.download(f"{HOST}/{file.address}", folder / file.name, file.sha256)
    except ConnectionError as error:
        missing = "".join(f"\n  {HOST}/{f.address}" for f in DOWNLOADS[name] if not (folder / f.name).exists())
        raise UserError(f"{error} To work offline, put these files in {folder}:{missing}") from error
    return folder


def read(parts: Parts, name: str) -> None:
    folder = fetch(name)
    folders.read(parts, folder, None)
    if name == "wn9":
        # WN18RR's glosses cover WN9, under ids without the leading n. Its other entities stay out.
        source = str(folder / _GLOSSES.name)
        ids = {label for h, _, t in parts.triples.values() for label in h.to_pylist() + t.to_pylist()}
        glosses = parts.described[source]
        parts.described[source] = {i: glosses.get(i[1:], Entity()) for i in sorted(ids)}
