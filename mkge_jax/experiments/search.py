"""Searching for settings with Optuna. No test triple is ranked."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from mkge_jax import files, pipeline, presets
from mkge_jax.config import as_flags
from mkge_jax.errors import NonFiniteError, UserError
from mkge_jax.graph.graph import Graph
from mkge_jax.progress import log
from mkge_jax.workdir import Workdir

SPACES: dict[str, dict[str, list[Any]]] = {
    "paper": {"margin": [1.0, 2.0, 4.0], "learning_rate": [0.0002, 0.001, 0.005], "windows": [1, 2, 3]},
    "accurate": {
        "dim": [128, 256, 512],
        "hidden": [0, 256, 512, 1024],
        "learning_rate": [0.01, 0.02, 0.05, 0.1, 0.2],
        "encoder_learning_rate": [0.0003, 0.001, 0.003],
        "n3": [0.0, 0.002, 0.005, 0.02, 0.05],
        "relation_weight": [0.0, 0.25, 1.0, 4.0],
        "structure_dropout": [0.1, 0.3, 0.5, 0.7],
        "feature_dropout": [0.0, 0.1, 0.3],
    },
}
_TRIALS = 20


def tune(
    graph: Graph,
    workdir: files.PathLike,
    settings: Mapping[str, Any],
    space: str,
    trials: int | None,
    feature_dir: files.PathLike | None = None,
) -> tuple[dict[str, Any], float]:
    """The best searched settings and their validation MRR. A study in `workdir` goes on where it stopped.

    Args:
        settings: held fixed, and left out of the space.
    """
    try:
        import optuna
    except ImportError:
        raise UserError('`tune` needs Optuna: pip install ".[tune]" in the checkout, or pip install optuna.') from None
    base = presets.configure(graph, **settings)
    if base.preset == "instant":
        raise UserError("--preset=instant trains nothing, so it has no settings to tune. Leave that flag out.")
    choices = {name: values for name, values in SPACES[space].items() if name not in settings}
    can_validate = len(graph.valid) > 0 and base.eval_every > 0
    if not (can_validate and choices) or files.is_remote(workdir) or (trials is not None and trials < 1):
        raise UserError(
            "`tune` needs valid triples, --eval_every and --trials above 0, a local --workdir, and a setting left "
            "to search."
        )
    if space != "paper":  # A default that follows the graph's size is among the choices too.
        choices = {name: sorted({*values, getattr(base, name)}) for name, values in choices.items()}
    grid = math.prod(map(len, choices.values()))
    wanted = min(trials or grid, grid) if space == "paper" else trials or _TRIALS
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def objective(trial: Any) -> float:
        tried = {name: trial.suggest_categorical(name, values) for name, values in choices.items()}
        try:
            result = pipeline.train(
                dataclasses.replace(base, **tried, rerank=False), graph, feature_dir=feature_dir, split=None
            )
        except NonFiniteError:
            return 0.0
        mrr = max(mrr for _, mrr in result.history.validations)
        log.info("Trial %d: validation MRR %.4f with %s", trial.number + 1, mrr, " ".join(as_flags(tried)))
        return mrr

    folder = Workdir(workdir)
    with folder.locked():
        study = optuna.create_study(
            storage=f"sqlite:///{folder.path}/study.db", study_name="mkge", direction="maximize", load_if_exists=True
        )
        subject = {"settings": as_flags(base.to_json()), "space": choices, "data": graph.fingerprint()}
        if changed := [part for part, value in subject.items() if study.user_attrs.get(part, value) != value]:
            raise UserError(
                f"{folder.path} holds a study with other {' and '.join(changed)}. Choose another --workdir."
            )
        for part, value in subject.items():
            study.set_user_attr(part, value)
        done = len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]))
        if space == "paper":
            study.sampler = optuna.samplers.GridSampler(choices, seed=base.seed)
        else:
            study.sampler = optuna.samplers.TPESampler(seed=base.seed + len(study.trials))
        if not study.trials and space != "paper":  # The defaults go first, so the winner is never worse.
            study.enqueue_trial({name: getattr(base, name) for name in choices})
        if done < wanted:
            study.optimize(objective, n_trials=wanted - done)
        return study.best_params, study.best_value
