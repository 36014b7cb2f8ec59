"""A trial update of a user's objectives, so that their mistakes show before the warm-up."""

import inspect
import traceback
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rl_repr.agents.base import Agent
from rl_repr.compute.generators import GlobalGenerators
from rl_repr.config import RunConfig
from rl_repr.errors import ConfigError
from rl_repr.objectives import Context, Host, Objective


def try_objectives(agent: Agent) -> None:
    """Run each of a user's objectives forwards and backwards on random frames.

    Args:
        agent: One that was built on the CPU for this alone, since an objective may change it.
    """
    run = agent.run
    for name, config in run.enabled_objectives.items():
        if config.type is None:
            continue
        objective, title = agent.objectives[name], f"objectives.{name} ({config.type})"
        counters = _counters(objective)
        try:
            with GlobalGenerators(run.seed, "trial"), torch.enable_grad():
                losses, _ = agent.objectives.evaluate(name, _random_context(objective.host, run))
                if losses.requires_grad:
                    agent.zero_grad()
                    losses.mean().backward()
                    # Zeros count: a zero weight or layer passes those on. None means no path.
                    reached = any(x.grad is not None for x in objective.host.encoder.parameters())
                else:
                    reached = False
                objective.after_update()
        except Exception as error:
            cause = _cause(error, objective)
            raise ConfigError(f"{title} failed in a trial update on the CPU. {cause}") from error

        # A loss that is zero for now, or that counts its updates, may reach the encoder later.
        may_start_later = not losses.nan_to_num().any() or _counters(objective) != counters
        if not (reached or may_start_later) and _must_train_encoder(objective, run):
            raise ConfigError(
                f"{title} gives the encoder no gradient, so it would not change what is learnt. "
                "Compute its loss from `context.query` or `host.view`, without `detach`; "
                "`context.following` and target networks have no gradient. If that is intended, "
                "as in a probe, set `trains_encoder = False` in its class."
            )


def _random_context(host: Host, run: RunConfig) -> Context:
    """A batch with the shapes that the run's own will have."""
    batch, ahead, spec = run.agent.batch_size, run.clip_spec.future, host.spec
    shape = (batch, host.encoder.stack_shape[0] + ahead, *spec.frame_shape)
    frames = torch.randint(256, shape, dtype=torch.uint8)
    actions = F.one_hot(torch.randint(spec.actions, (batch, ahead)), spec.actions).float()
    rewards = torch.randint(2, (batch, ahead)).float()
    valid = torch.ones(batch, ahead, dtype=torch.bool)
    vectors = torch.randn(*shape[:2], spec.vector_size) if spec.vector_size else None
    return Context(host, frames, actions, rewards, valid, vectors)


def _counters(objective: Objective) -> dict[str, float]:
    """The single numbers that an objective keeps, outside torch's own layers."""
    found: dict[str, float] = {}
    for path, module in objective.named_modules():
        if type(module).__module__.startswith(nn.__name__):
            continue
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items():
            if isinstance(value, int | float) or (isinstance(value, Tensor) and value.numel() == 1):
                found[f"{path}.{name}"] = float(torch.as_tensor(value).detach())
    return found


def _must_train_encoder(objective: Objective, run: RunConfig) -> bool:
    trainable = any(one.requires_grad for one in objective.host.encoder.parameters())
    frozen = run.init is not None and run.init.frozen
    return trainable and not frozen and objective.trains_encoder


def _cause(error: Exception, objective: Objective) -> str:
    """The error, with the last line of the objective's own file that led to it."""
    file = inspect.unwrap(type(objective).forward).__code__.co_filename
    lines = [
        one.lineno for one in traceback.extract_tb(error.__traceback__) if one.filename == file
    ]
    where = f" at line {lines[-1]} of {Path(file).name}" if lines else ""
    text = f"{type(error).__name__}{where}: {error}".rstrip(":. ") + "."
    if isinstance(error, IndexError) and "future_frames" not in text:
        declared = objective.config.future_frames
        text += f" If it looks further ahead, raise its Config's `future_frames` from {declared}."
    return text
