"""From `sys.argv` and flagfiles to a command and the flags that were given."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from absl import flags

from mkge_jax.cli.options import COMMANDS, DATA
from mkge_jax.config import Config
from mkge_jax.errors import UserError
from mkge_jax.progress import log

_DEFINE: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    list: flags.DEFINE_multi_string,
}


class Given(dict[str, Any]):
    """The flags that were set, by name."""

    def only(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name in names}

    @property
    def settings(self) -> dict[str, Any]:
        return self.only(*(field.name for field in dataclasses.fields(Config)))

    @property
    def source(self) -> dict[str, Any]:
        """The arguments of `load_graph`."""
        if not self.get("data"):
            raise UserError(
                "Give --data: a folder, a triples file, or wordnet for the bundled graph. See `mkge --help`."
            )
        return self.only(*(option.name for option in DATA))

    def workdir(self, kind: str = "") -> str:
        if self.get("workdir"):
            return self["workdir"]
        if not self.get("data"):
            raise UserError("Give --workdir, the folder of a run.")
        name = re.sub(r"[^\w-]", "-", Path(self["data"]).expanduser().resolve().name.split(".")[0])
        return f"runs/{name}-{kind or self.get('preset', 'accurate')}"


def parse(arguments: list[str]) -> tuple[str, Given]:
    """Every command accepts every flag, so that one flagfile serves them all."""
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    options = {name: option for command in COMMANDS.values() for name, option in command.options.items()}
    for name, option in options.items():
        if option.choices:
            flags.DEFINE_enum(name, None, option.choices, option.help, flag_values=values)
        else:
            _DEFINE[option.kind](name, None, option.help, flag_values=values)
    try:
        words = values(["mkge", *arguments])[1:]
    except flags.Error as error:
        raise UserError(str(error)) from None
    name = words.pop(0) if words and words[0] in COMMANDS else "train"
    if words:
        raise UserError(
            f"Unexpected argument {words[0]!r}. The commands are {', '.join(COMMANDS)}; flags are written --flag=value."
        )
    typed = {argument.lstrip("-").split("=")[0] for argument in arguments if argument.startswith("-")}
    used = COMMANDS[name].options.keys() | {"data", "preset"}
    if name == "fill" and values["workdir"].value:  # It trains a model too.
        used |= {field.name for field in dataclasses.fields(Config)}
    if idle := sorted(typed & options.keys() - used):
        log.warning("`%s` does not use %s.", name, ", ".join(f"--{flag}" for flag in idle))
    return name, Given({flag: values[flag].value for flag in options if values[flag].value is not None})
