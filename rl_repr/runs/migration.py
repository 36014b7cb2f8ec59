"""Opening what an earlier release stored."""

from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

_EARLIER_FLOW, _FLOW = "objectives.psrl.flow_network.", "objectives.psrl.flow."
_EARLIER_CONVOLUTIONS = ("nature", "small", "control", "compact")
# What 0.1.0 did in place of later settings, by a stored key that shows them to be in effect.
_IMPLIED_BY: dict[str, dict[str, Any]] = {
    "agent.double_q": {
        "agent.initialisation": "pytorch",
        "agent.target_rate": 1.0,
        "agent.act_with_target": False,
    },
    "agent.actor_period": {"agent.n_step": 1},
    "encoder.fusion": {"encoder.zero_centred": False},
    "objectives.psrl.similarity_weight": {"objectives.psrl.distance_weight": 1.0},
    "objectives.spr.steps": {"objectives.spr.form": "spr"},
}


def is_of_an_earlier_run(file: dict[str, Any]) -> bool:
    """Whether a recipe file is a 0.1.0 run's config.yaml, which spells out even the bookkeeping."""
    spelt_out = {"log_every", "learner.overlap", "eval.envs", "checkpoint.keep"} <= file.keys()
    return spelt_out and "learner.deterministic" not in file


def with_later_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's settings by dotted key, plus what it did in place of each that came after it."""
    # Only settings in effect are stored, so each is added only beside one that shows it to be.
    if "agent.type" in stored:  # 0.1.0 had no agents of a user's own
        return stored
    earlier = {
        "encoder.whole_image": stored.get("encoder.convolutions") in _EARLIER_CONVOLUTIONS,
        "tempal.whole_image": "tempal.embedding_size" in stored,
        "agent.scale_rewards": "agent.kind" in stored and "agent.value_min" not in stored,
        "agent.shared_hidden": bool(stored.get("agent.dueling")),
        "agent.eval_noise": bool(stored.get("agent.noisy_sigma")),
    }
    added: dict[str, Any] = {key: False for key, applies in earlier.items() if applies}
    for sign, implied in _IMPLIED_BY.items():
        added |= implied if sign in stored else {}
    if stored.get("agent.kind") in ("rainbow", "sac", "ppo"):
        added["agent.weight_decay"] = 0.0
    if "agent.kind" in stored and "resets.every" not in stored:
        added["resets"] = None
    if ":" in str(stored.get("env.id")):
        added |= {"env.masks": False}
        if "env.frame_size" in stored:
            added["env.channels"] = "picture"
        elif "env.masks" not in stored:
            added["env.keys"] = ["*"]  # text was flattened too
    if stored.get("env.observation") == "state":
        added["env.normalize"] = False
    return with_its_agent(stored) | {k: x for k, x in added.items() if k not in stored}


def with_its_agent(settings: dict[str, Any]) -> dict[str, Any]:
    """In 0.1.0 TempAl was a part of the `ppo` agent, and plain PPO stored `tempal: null`."""
    if settings.get("agent.kind") != "ppo":
        return settings
    if settings.get("recipe") == "tempal":
        return settings | {"agent.kind": "tempal"}
    return {key: value for key, value in settings.items() if (key, value) != ("tempal", None)}


def has_earlier_flow_loss(settings: dict[str, Any]) -> bool:
    """Whether stored settings are of PSRL's first flow loss, which explained only augmentation."""
    has_flow = "C" in str(settings.get("objectives.psrl.terms"))
    return has_flow and "objectives.psrl.still_weight" not in settings


def with_a_new_flow(
    networks: Arrays, moments: Arrays, initial: Callable[[], Arrays]
) -> tuple[Arrays, Arrays]:
    """PSRL's earlier flow network learnt no motion and had another input, so it starts afresh.

    Args:
        initial: Gives the networks of a new agent.
    """
    if not any(name.startswith(_EARLIER_FLOW) for name in networks):
        return networks, moments
    networks, moments = (
        {name: array for name, array in arrays.items() if _EARLIER_FLOW not in name}
        for arrays in (networks, moments)
    )
    return networks | {name: x for name, x in initial().items() if name.startswith(_FLOW)}, moments
