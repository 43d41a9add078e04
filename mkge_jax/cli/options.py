"""The commands and their flags, as data, and the help that is made from them."""

import dataclasses
import shutil
import textwrap
from typing import NamedTuple

from mkge_jax import settings
from mkge_jax.config import Config


class Option(NamedTuple):
    """`kind` is `str`, `int`, `float`, `bool`, or `list` for a flag that may be repeated."""

    name: str
    help: str
    kind: type = str
    choices: tuple[str, ...] = ()


class Command(NamedTuple):
    summary: str
    example: str
    groups: dict[str, list[Option]]

    @property
    def options(self) -> dict[str, Option]:
        return {option.name: option for group in self.groups.values() for option in group}


def _named(*names: str) -> list[Option]:
    """These settings. `Config` parses and checks them itself."""
    fields = {field.name: field for field in dataclasses.fields(Config)}
    return [
        Option(name, fields[name].metadata["help"], bool if isinstance(fields[name].default, bool) else str)
        for name in names
    ]


def _of(*groups: type) -> list[Option]:
    return _named(*(field.name for group in groups for field in dataclasses.fields(group)))


DATA = [
    Option("data", "a folder, a triples file, a wide table, wordnet (bundled), wn9, wn18rr, fb15k237 or tfds:NAME"),
    Option("images", "a picture folder kept apart from the data, such as ImageNet's, or tfds:NAME"),
    Option("entities", "a table of id, name, description and image kept apart from the data"),
    Option(
        "columns",
        "the order in a triples file, such as head,tail,relation, where _ passes over a column; "
        "or what a wide table's columns are, such as zip=category,notes=text",
    ),
    Option("text_features", "ready-made text features with labels (.npz or .safetensors)"),
    Option("image_features", "ready-made image features with labels"),
    Option("id", "the column of ids, if --data is a wide table with a row for each item; --id= numbers the rows"),
    Option("holdout", "share of triples for each of valid and test, if the data lacks them (0.1)", float),
    Option("split_seed", "seed of that split (0)", int),
    Option(
        "unseen",
        "test on a tenth of the entities, known only by text, by image or by both",
        str,
        ("text", "image", "both"),
    ),
    Option("shuffle_images", "give each entity another's pictures, as a control", bool),
]
_WORKDIR = Option("workdir", "the run's folder, local or gs:// (runs/<data>-<preset>)")
_FEATURE_DIR = Option("feature_dir", "where features are kept (the user's cache folder)")
_SPLIT = Option("split", "the split to evaluate (test)", str, ("valid", "test"))
_FORMAT = Option(
    "format", "table (the default), tsv, json, or csv for spreadsheets", str, ("table", "tsv", "json", "csv")
)
_RANKER = Option("ranker", "auto, or portable to keep a GPU from using the L1 kernel", str, ("auto", "portable"))
_DEVICES = [
    _RANKER,
    Option("distributed", "join the other hosts of a Cloud TPU pod", bool),
    Option("coordinator", "or join other hosts through this HOST:PORT of process 0"),
    Option("process_count", "with --coordinator: the number of processes", int),
    Option("process_id", "with --coordinator: this one's number, from 0", int),
]
_ENCODERS = _named("text_encoder", "image_encoder", "image_weights")
_MOVED = [option._replace(help="where the model's encoder is now, if it has moved") for option in _ENCODERS]
SETTINGS = {
    "Model": _named("preset") + _of(settings.ScoreSettings, settings.RuleSettings),
    "Encoders": _of(settings.EncoderSettings),
    "Training": _of(settings.Schedule, settings.SamplingSettings, settings.LossSettings, settings.OptimizerSettings)
    + _named("precision", "init_from"),
}
_TRAINING = {"Data": DATA, **SETTINGS}
_TOP_K = Option("top_k", "answers for each query (10)", int)
_NARROWING = [
    Option("kind", "offer only entities of this kind"),
    Option("candidates", "offer only the entities in this file, one id or name a row"),
]

COMMANDS = {
    "train": Command(
        "compute features, train, keep the best model and evaluate it; run again, it resumes",
        "mkge train --data=my_folder --workdir=runs/mine",
        {"Run": [_WORKDIR, _FEATURE_DIR, _SPLIT], **_TRAINING, "Devices": _DEVICES},
    ),
    "fill": Command(
        "give a wide table back with its blanks filled, each with a confidence",
        "mkge fill --data=catalogue.csv --id=sku --output=filled.csv",
        {
            "Data": [
                DATA[0]._replace(help="a table with a row for each item, or a folder of them"),
                DATA[1],
                *DATA[3:7],
            ],
            "Output": [
                Option("output", "the .csv, .tsv, .parquet or .xlsx file to write, or a folder for a folder"),
                Option("min_confidence", "leave a cell blank below this confidence (0.5)", float),
                Option("explain", "add a column with each filled cell's reasons", bool),
                _FORMAT,
            ],
            "Run": [_WORKDIR._replace(help="also train a model of the table, and keep it here"), _FEATURE_DIR],
            "Encoders": _named("modalities", "text_prompt", "seed") + _ENCODERS,
        },
    ),
    "evaluate": Command(
        "rank a split with a saved model and write metrics.json again",
        "mkge evaluate --workdir=runs/wn --split=valid",
        {"Run": [_WORKDIR, _SPLIT], "Devices": _DEVICES},
    ),
    "predict": Command(
        "answer queries, for known entities or for a new one",
        "mkge predict --workdir=runs/wn --head=beagle --relation=hypernym",
        {
            "Query": [
                Option("head", "an id or a name. Two of head, relation and tail ask for the third; three get a score"),
                Option("relation", "an id or a name. Alone, it asks for the relation's likeliest missing facts"),
                Option("tail", "an id or a name"),
                Option("neighbours", "an entity whose nearest neighbours are wanted"),
                Option("queries", "a table of head, relation and tail, with ? or nothing for the part asked for"),
            ],
            "A new entity (the head, or the tail if --head is given; --head=? asks for heads)": [
                Option("text", 'its description, best as "name: description"'),
                Option("image", "a picture of it; may be repeated", list),
                Option("number", "one of its numbers or dates, as ATTRIBUTE=VALUE; may be repeated", list),
                Option("link", "a triple that it is the head of, as RELATION=TAIL; may be repeated", list),
                Option("link_from", "a triple that it is the tail of, as RELATION=HEAD; may be repeated", list),
            ],
            "Output": [
                _TOP_K,
                Option("explain", "give each answer's reasons", bool),
                Option("min_confidence", "keep only answers with at least this confidence, from 0 to 1", float),
                *_named("missing_share"),
                *_NARROWING,
                Option("include_known", "keep facts that the data has, and mark them", bool),
                _FORMAT,
            ],
            "Run": [_WORKDIR, _FEATURE_DIR, *_MOVED],
        },
    ),
    "search": Command(
        "find the entities most like a text or a picture",
        'mkge search --workdir=runs/mine --text="something to play music on"',
        {
            "Query": [Option("text", "free text, or a name"), Option("image", "a picture; may be repeated", list)],
            "Output": [_TOP_K, *_NARROWING, _FORMAT],
            "Run": [_WORKDIR, _FEATURE_DIR, *_MOVED],
        },
    ),
    "audit": Command(
        "list the stated facts and numbers that are likeliest to be wrong, with reasons",
        "mkge audit --workdir=runs/mine --top_k=20",
        {
            "Output": [
                Option("top_k", "the most rows to list (50)", int),
                Option("relation", "list only this relation, attribute or column"),
                _FORMAT,
            ],
            "Run": [_WORKDIR],
        },
    ),
    "duplicates": Command(
        "list pairs of entities that may be one, the likeliest first",
        "mkge duplicates --workdir=runs/mine --kind=product",
        {
            "Output": [
                Option("top_k", "the most pairs to list (50)", int),
                Option("kind", "list only entities of this kind"),
                _FORMAT,
            ],
            "Run": [_WORKDIR],
        },
    ),
    "update": Command(
        "bring new triples, entities, text and pictures into a saved model; withdraw facts; remove or merge entities",
        "mkge update --workdir=runs/mine --data=delivery",
        {
            "Run": [
                Option("retrain", "follow with a full run on the model's own graph; --data is then optional", bool),
                _WORKDIR,
                _FEATURE_DIR,
                *_MOVED,
            ],
            "Data": [DATA[0]._replace(help="a folder, a zip of one, or one file, with only what is new"), *DATA[1:6]],
        },
    ),
    "add": Command(
        "add new entities to a saved model as candidates, with no training",
        "mkge add --workdir=runs/mine --new_entities=arrivals.csv",
        {
            "Run": [
                Option("new_entities", "a table of id, name, description and image"),
                _WORKDIR,
                _FEATURE_DIR,
                *_MOVED,
            ]
        },
    ),
    "serve": Command(
        "answer through a JSON API and a page, and pick up each update of the model",
        "mkge serve --workdir=runs/mine --port=8000",
        {
            "Server": [
                Option("port", "the port to listen on (8000); 0 takes a free one", int),
                Option("host", "the address to listen on (127.0.0.1). There is no login"),
                Option("allow_host", "a further name by which the server may be reached; may be repeated", list),
            ],
            "Run": [_WORKDIR, *_named("missing_share"), *_MOVED],
        },
    ),
    "features": Command(
        "compute image and text features once",
        "mkge features --data=wordnet --image_encoder=alexnet --feature_dir=features",
        {"Run": [_FEATURE_DIR], "Data": DATA, "Encoders": _named("preset", "modalities", "text_prompt") + _ENCODERS},
    ),
    "inspect": Command(
        "say what was read: files, column order, counts, coverage, duplicates and leakage",
        "mkge inspect --data=my_folder",
        {"Data": DATA, "Output": [_FORMAT]},
    ),
    "export": Command(
        "write embeddings with their labels, or the model's present graph",
        "mkge export --workdir=runs/wn --formats=parquet,projector",
        {
            "Run": [_WORKDIR],
            "Output": [
                Option("output", "the folder to write to (<workdir>/export)"),
                Option(
                    "formats", "any of npz,parquet,word2vec,projector (all of these), and graph for a --data folder"
                ),
                Option("views", "any of entities,structure,text,image,numeric,relations (all)"),
            ],
        },
    ),
    "reproduce": Command(
        "run the paper's tables 2-8 and print ours beside theirs; run again, it resumes",
        "mkge reproduce --data=wn9 --images=imagenet/train --seeds=3",
        {
            "Run": [
                _WORKDIR._replace(help="holds a folder for each run (runs/<data>-reproduce)"),
                _FEATURE_DIR,
                Option("seeds", "runs of each model (1)", int),
            ],
            **_TRAINING,
        },
    ),
    "tune": Command(
        "search settings on validation with Optuna and write the best as a flagfile",
        "mkge tune --data=my_folder --trials=30",
        {
            "Run": [
                _WORKDIR._replace(help="holds the study and best.flags (runs/<data>-tune)"),
                _FEATURE_DIR,
                Option("trials", "runs in all, counting those of an earlier call (20; the paper's grid has 27)", int),
                Option(
                    "space",
                    "accurate, or paper for the paper's grid (as --preset). Flags given are not searched",
                    str,
                    ("accurate", "paper"),
                ),
            ],
            **_TRAINING,
        },
    ),
}


def _rows(rows: list[tuple[str, str]]) -> str:
    width, indent = max(shutil.get_terminal_size((110, 24)).columns, 60), 27
    return "\n".join(
        textwrap.fill(text, width, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent)
        for name, text in rows
    )


def help_text(name: str | None) -> str:
    """The flags of one command, or the list of commands."""
    if name is None:
        listing = _rows([(name, command.summary) for name, command in COMMANDS.items()])
        return (
            f"usage: mkge [COMMAND] --flag=value ...\n\nCommands (train is the default):\n{listing}\n\n"
            "Example:\n  mkge --data=wordnet\n\n`mkge COMMAND --help` lists a command's flags. "
            "--flagfile=FILE reads flags from a file."
        )
    command = COMMANDS[name]
    groups = [f"{title}:\n{_rows([(f'--{o.name}', o.help) for o in group])}" for title, group in command.groups.items()]
    return "\n\n".join([f"mkge {name}: {command.summary}", f"Example:\n  {command.example}", *groups])
