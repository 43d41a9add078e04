"""Where each public name of `mkge_jax` lives."""

# ruff: noqa: F401
from mkge_jax.config import Config
from mkge_jax.embedding.score import Params, score_fn
from mkge_jax.embedding.views import encode_text, project_images
from mkge_jax.errors import UserError
from mkge_jax.evaluation.protocol import evaluate
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.io.sources import load_graph
from mkge_jax.model.trained import Model
from mkge_jax.pipeline import Result, train
from mkge_jax.presets import configure
from mkge_jax.serving.export import export
from mkge_jax.serving.new_entities import add_entities, image_inputs, text_inputs
from mkge_jax.serving.predict import Answer, Query, missing_facts, neighbours, predict, predict_many
from mkge_jax.serving.storage import load, save
