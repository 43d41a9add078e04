"""Writes docs/reference.md from the code. A test checks that the page is up to date."""

import dataclasses
import inspect
import re
from pathlib import Path

import mkge_jax
from mkge_jax.cli import options
from mkge_jax.config import Config, as_text
from mkge_jax.serving.answers import Limits

_INTRODUCTION = """# Reference

`python docs/make_reference.py` makes this page from the code.

## Settings

Each is a flag of `train` and a keyword of `configure`. Under `accurate`, some
[follow the graph's size](models.md#defaults-by-size).
"""


def settings() -> list[str]:
    presets, lines = (Config(), Config(preset="paper")), []
    for group, own in options.SETTINGS.items():
        lines += [f"### {group}\n", "| flag | `accurate` | `paper` | |", "|---|---|---|---|"]
        for option in own:
            accurate, paper = (as_text(getattr(config, option.name)) for config in presets)
            lines.append(f"| `--{option.name}` | {accurate} | {paper} | {option.help} |")
        lines.append("")
    return lines


def flags() -> list[str]:
    is_setting = {field.name for field in dataclasses.fields(Config)}
    commands: dict[tuple[str, str], list[str]] = {}
    for name, command in options.COMMANDS.items():
        for option in command.options.values():
            if option.name not in is_setting:
                commands.setdefault((option.name, option.help.replace("<", "&lt;")), []).append(name)
    rows = [f"| `--{flag}` | {', '.join(names)} | {text} |" for (flag, text), names in sorted(commands.items())]
    return ["## Other flags\n", "| flag | commands | |", "|---|---|---|", *rows, ""]


def described(name: str, member: object) -> str:
    """The call, without annotations, above the docstring."""
    heading = name
    if not (isinstance(member, type) and issubclass(member, Exception | Config | mkge_jax.Model | mkge_jax.Graph)):
        signature = inspect.signature(member)
        bare = [own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name != "self"]
        heading += str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return f"```text\n{heading}\n\n{inspect.getdoc(member)}\n```\n"


def python() -> list[str]:
    lines = ["## Python\n"]
    methods = {"Model": ["ids", "with_params"], "Predictor": ["predict", "predict_many", "missing_facts"]}
    for name in sorted(mkge_jax.__all__, key=str.lower):
        member = getattr(mkge_jax, name)
        lines += [f"### {name}\n", described(name, member)]
        lines += [described(f"{name}.{method}", getattr(member, method)) for method in methods.get(name, ())]
        if name == "Predictor":
            lines.append(described("Limits", Limits))
    return lines


def page() -> str:
    return re.sub(r" +\n", "\n", "\n".join([_INTRODUCTION, *settings(), *flags(), *python()]))


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page())
