"""What TempAl needs from a run, beyond what PPO does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from rl_repr.agents.ppo.config import PPOConfig
from rl_repr.agents.tempal.encoder_reuse import reused_encoder
from rl_repr.agents.tempal.networks import Embedder
from rl_repr.agents.tempal.settings import TempAlConfig, history_settings
from rl_repr.config import ObjectiveConfig, Phase, RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.experience import ClipSpec
from rl_repr.settings import Settings

# A slice of pretraining takes about as long as a few rounds.
_PAIRS_PER_SLICE = 8192


class TempAlAgentConfig(PPOConfig):
    """The settings under `agent` are PPO's. TempAl's own are under `tempal`."""

    sections: ClassVar[Mapping[str, type[Settings]]] = {"tempal": TempAlConfig}

    def phases(self, run: RunConfig) -> list[Phase]:
        if (tempal := history_settings(run)) is None or tempal.encoder_from is not None:
            return []
        steps, updates = tempal.random_steps, tempal.pretraining_updates
        size = _PAIRS_PER_SLICE // tempal.pairs
        return [Phase("pretrain", steps, updates, size, tempal.plateau_warning)]

    def learns_without_rewards(self, run: RunConfig) -> bool:
        tempal = history_settings(run)
        return tempal is not None and not tempal.frozen

    def clip_spec(self, run: RunConfig) -> ClipSpec:
        clip, tempal = super().clip_spec(run), history_settings(run)
        return replace(clip, history=max(clip.history, tempal.history_length)) if tempal else clip

    def capacity_per_env(self, run: RunConfig) -> int:
        rollouts = tempal.rollouts if (tempal := history_settings(run)) else 1
        return max(super().capacity_per_env(run), rollouts * run.steps_per_round)

    def capacity_settings(self, run: RunConfig) -> str:
        own = ", tempal.rollouts or tempal.random_steps" if history_settings(run) else ""
        return super().capacity_settings(run) + own

    def initial_weights(self, run: RunConfig, spec: EnvSpec) -> dict[str, np.ndarray]:
        tempal = history_settings(run)
        return reused_encoder(tempal, spec, run.env.main) if tempal and tempal.encoder_from else {}

    def steady_state(self, run: RunConfig) -> RunConfig:
        if history_settings(run) is None:
            return run
        return run.with_settings("tempal", random_steps=0, pretraining_updates=0)

    def check(self, run: RunConfig) -> None:
        super().check(run)
        if (tempal := history_settings(run)) is None:
            return
        if tempal.pretrains and tempal.random_steps < (least := 2 * run.envs):
            raise ValueError(
                f"tempal.random_steps ({tempal.random_steps}) leaves no pair to pretrain on. "
                f"Raise it to {least} or more, or set tempal.pretraining_updates=0."
            )
        if tempal.rollouts * run.steps_per_round < 2:
            raise ValueError("One step holds no pair. Raise steps_per_round or tempal.rollouts.")
        if _history_alone(run) and run.env.observation.endswith("+state"):
            raise ValueError(
                "tempal.branches=history would never see the vector beside the image. Set "
                "tempal.branches=ensemble, or leave the vector out with env.keys."
            )
        if run.env.main == "state" and run.env.padding == "black":
            raise ValueError("A history of states cannot be padded with zeros. Remove env.padding.")
        run.check_frame_size(Embedder.LAYERS)

    def refusal(self, run: RunConfig, objective: ObjectiveConfig) -> str | None:
        if _history_alone(run):
            return "only alignment trains a history's encoder. Set tempal.branches=ensemble."
        return super().refusal(run, objective)

    def unused_in(self, run: RunConfig) -> dict[str, str]:
        instant = ["encoder", "augmentation", "env.frame_stack", "agent.hidden_size"]
        instant += ["agent.consistency_weight", "agent.recurrent"]
        unused = dict.fromkeys(instant if _history_alone(run) else [], "tempal.branches is history")
        if run.env.main == "state":
            of_images = ("tempal.shift", "tempal.whole_image")
            unused |= dict.fromkeys(of_images, "env.observation is state")
        if run.init is not None and history_settings(run):
            pretraining = ("tempal.random_steps", "tempal.pretraining_updates")
            unused |= dict.fromkeys(pretraining, "init.run replaces pretraining")
        return unused | super().unused_in(run)


def _history_alone(run: RunConfig) -> bool:
    tempal = history_settings(run)
    return tempal is not None and tempal.branches == "history"
