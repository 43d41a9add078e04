"""The public names of `mkge_jax`, as imports that a type checker can follow."""

# ruff: noqa: F401
from mkge_jax.cleaning.doubts import Doubt, audit
from mkge_jax.cleaning.twins import Duplicate, duplicates
from mkge_jax.config import Config
from mkge_jax.embedding.interactions import Interaction
from mkge_jax.embedding.score import Params, score_all, score_fn
from mkge_jax.errors import UserError
from mkge_jax.evaluation.protocol import evaluate
from mkge_jax.explaining.reason import Reason
from mkge_jax.filling.fill import fill
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io.sources import load_graph
from mkge_jax.modalities.encoders import encode_text, project_images
from mkge_jax.modalities.protocol import Modality
from mkge_jax.model.storage import load
from mkge_jax.model.trained import Model
from mkge_jax.pipeline import Result, train
from mkge_jax.presets import configure
from mkge_jax.serving.answers import Answer, Query
from mkge_jax.serving.export import export
from mkge_jax.serving.growth import add_entities
from mkge_jax.serving.newcomer import image_inputs, text_inputs
from mkge_jax.serving.predictor import Predictor, missing_facts, neighbours, predict, predict_many
from mkge_jax.serving.search import Match, search
from mkge_jax.updating import save, update
