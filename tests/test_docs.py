"""The examples of the README and the docs, run as written, from the wheel's worth of files."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile

import helpers
import pytest
from helpers import ROOT

import mkge_jax
from mkge_jax import api
from mkge_jax.cli import options, parsing

PAGES = [
    ROOT / "README.md",
    ROOT / "BUILD_NOTES.md",
    ROOT / "features/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each `mkge` command."""
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"(?:^|&& |do )(?:mkge|python -m mkge_jax\.main) (.*?)(?:; done)?$", lines, re.MULTILINE)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_lead_somewhere(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for arguments in commands(page):
        if "$" not in "".join(arguments) and not any(a.startswith("--flagfile=runs/") for a in arguments):
            name, _ = parsing.parse(arguments)
            flags = {argument[2:].split("=")[0] for argument in arguments if argument.startswith("--")}
            assert flags <= {*options.COMMANDS[name].options, "flagfile"}, arguments
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.slow
def test_the_readme_and_the_python_page(tmp_path, monkeypatch, mkge):
    """The main job in full, offline, and then everything that builds on its model."""
    shutil.copytree(ROOT / "launch", tmp_path / "launch")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs/tutorial", tmp_path / "docs/tutorial")
    first, *rest = commands("README.md")
    assert first == ["--flagfile=launch/wn.flags"]
    out, err = helpers.finish(helpers.start(*first, env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}))
    metrics = json.loads((tmp_path / "runs/wn/metrics.json").read_text())
    assert metrics["link_prediction"]["default"]["filtered"]["hits@10"] >= 0.85
    assert all(re.search(rf"^{view} ", out, re.MULTILINE) for view in ("SR", "TR", "IR", "STR", "SIR"))
    assert "\x1b" not in out + err and len(err.splitlines()) <= 7 and "mkge_jax.main features" in err
    fill, beagle, default_model, explained, pug = rest
    assert "aisle" in mkge(*fill).out and "aisle_confidence" in (tmp_path / "runs/filled.csv").read_text()
    assert "confidence" in mkge(*shlex.split(out.splitlines()[-1])[3:]).out
    assert "hound" in mkge(*beagle).out
    mkge(*default_model, "--epochs=2")
    assert re.search(r"^helm .* _part_of .*\n    \S", mkge(*explained).out, re.MULTILINE)
    assert "dog, domestic dog" in mkge(*pug).out
    for page in ("README.md", "docs/python.md"):
        exec(compile("\n".join(blocks(page, "python")), page, "exec"), {})


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch, mkge):
    shutil.copytree(ROOT / "docs/tutorial", tmp_path / "docs/tutorial")
    monkeypatch.chdir(tmp_path)
    printed = [
        (arguments, mkge(*arguments).out) for arguments in commands("docs/tutorial.md") if arguments[0] != "serve"
    ]
    assert [arguments[0] for arguments, _ in printed] == [
        "train",
        "inspect",
        "predict",
        "predict",
        "add",
        "predict",
        "update",
        "predict",
        "train",
        "export",
        "fill",
    ]
    for (_, out), first_answer in zip(
        [printed[i] for i in (2, 3, 5, 7)], ["Music corner", "Fruit aisle", "Peach", "Music corner"], strict=True
    ):
        assert first_answer in out.splitlines()[3]
    assert (tmp_path / "runs/shop-vectors/export/entities.parquet").exists()


@pytest.mark.slow
def test_the_examples_of_extending_are_short_and_run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs/tutorial", tmp_path / "docs/tutorial")
    monkeypatch.chdir(tmp_path)
    examples = blocks("docs/extending.md", "python")
    assert len(examples) == 3 and all(len(example.splitlines()) < 30 for example in examples)
    exec(compile("\n".join(examples), "docs/extending.md", "exec"), {})


def test_the_reference_is_that_of_the_code_and_the_typed_names_are_the_public_ones():
    assert runpy.run_path(str(ROOT / "docs/make_reference.py"))["page"]() == (ROOT / "docs/reference.md").read_text()
    assert sorted(name for name in vars(api) if not name.startswith("_")) == mkge_jax.__all__


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout_and_offline(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "mkge_jax", source / "mkge_jax", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {"mkge_jax/py.typed", "mkge_jax/data/wordnet/CREDITS.md"} <= set(zipfile.ZipFile(wheel).namelist())
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel], check=True, capture_output=True
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    done = subprocess.run(
        [tmp_path / "site/bin/mkge", "--data=wordnet", "--epochs=1", "--dim=32", "--hidden=0"],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert str(tmp_path / "site/mkge_jax/data/wordnet") in (tmp_path / "runs/wordnet-accurate/report.html").read_text()
