"""Makes the pre-trained ranker and confidence in mkge_jax/data/pretrained.

    python pretraining/run.py --data=FOLDER --runs=runs/pretraining

FOLDER holds codex-s, codex-m, mkg-w, wn9, wn18rr, fb15k237, and GraIL's WN18RR and fb237 graphs under grail/.
docs/second-stage.md says what is read of them. Vectors and rules are kept in --runs, so a second call is quicker.
"""

import argparse
import dataclasses
import logging
from pathlib import Path

import corpus
import curves
import numpy as np
import ranker

import mkge_jax
from mkge_jax import pipeline, sharding
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.reranking.held_out import HeldOutSet
from mkge_jax.training import stages
from mkge_jax.training.fit import Fitting


def first_stage(lesson: corpus.Lesson, graphs: corpus.Corpus, runs: Path) -> Model:
    """The lesson's model, with all that is mined and nothing that is pre-trained."""
    if not (runs / lesson.name).exists():
        graph, context = graphs.split(lesson), Context(choice.feature_folder(None))
        config = mkge_jax.configure(graph, **lesson.settings)
        inputs = pipeline.prepare(config, graph, catalogue.encoders(config, graph, context.feature_dir), context)
        model, _ = Fitting(config, graph, inputs).run(sharding.make_mesh())
        model = dataclasses.replace(model, captions=pipeline.captions(model, graph, context))
        assert model.evidence
        mined = stages.mined(model, model.evidence)
        mined = mined._replace(unconfirmed=np.zeros_like(mined.unconfirmed))
        mkge_jax.save(dataclasses.replace(model, mined=mined), runs / lesson.name)
    return mkge_jax.load(runs / lesson.name)


def held_out(model: Model) -> HeldOutSet:
    """Of the new entities that have text and a picture, a third keep only the one, and a third only the other."""
    if {"text", "image"} <= model.inputs.keys():
        has_both = model.inputs["text"].present & model.inputs["image"].present & ~model.graph.trained
        turn = np.where(has_both, np.cumsum(has_both) % 3, 0)
        keeps = {"text": turn != 1, "image": turn != 2}

        def kept(rows: Inputs, name: str) -> Inputs:
            is_kept = rows.present & keeps.get(name, True)
            return Inputs(rows.values * is_kept[:, None], is_kept)

        model = dataclasses.replace(
            model,
            inputs={name: kept(rows, name) for name, rows in model.inputs.items()},
            own_views={name: kept(rows, name) for name, rows in model.own_views.items()},
            captions={name: kept(rows, "text") for name, rows in model.captions.items()},
            text_links=model.text_links[keeps["text"][model.text_links[:, ::2]].all(1)],
        )
    return HeldOutSet.of(model.train_only_index, model.held_out_facts.triples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs/pretraining"))
    parser.add_argument("--only", choices=["ranker", "confidence"])
    args, lessons = parser.parse_args(), list(corpus.lessons())
    logging.basicConfig(format="%(message)s")
    graphs = corpus.Corpus(args.data)
    sets = [held_out(first_stage(lesson, graphs, args.runs)) for lesson in lessons]
    if args.only != "confidence":
        ranker.fit(lessons, sets)
    if args.only != "ranker":
        curves.fit(lessons, sets)


if __name__ == "__main__":
    main()
