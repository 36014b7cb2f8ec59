"""From a recipe's `agent` settings to a class. A built-in agent needs one entry here."""

import torch

from rl_repr.agents.base import Agent
from rl_repr.agents.dreamer.agent import Dreamer
from rl_repr.agents.dreamerv3.agent import DreamerV3
from rl_repr.agents.drqv2.agent import DrQV2
from rl_repr.agents.planet.agent import PlaNet
from rl_repr.agents.policy import Policy
from rl_repr.agents.ppo.agent import PPO
from rl_repr.agents.rainbow.agent import Rainbow
from rl_repr.agents.sac.agent import SAC
from rl_repr.agents.simple.agent import SimPLe
from rl_repr.agents.tempal.agent import TempAl
from rl_repr.config import AgentConfig, RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError
from rl_repr.networks.encoders import Encoder
from rl_repr.objectives import Host
from rl_repr.plugins import load_class

AGENTS: dict[str, type[Agent]] = {
    "rainbow": Rainbow,
    "sac": SAC,
    "ppo": PPO,
    "tempal": TempAl,
    "drqv2": DrQV2,
    "planet": PlaNet,
    "dreamer": Dreamer,
    "dreamerv3": DreamerV3,
    "simple": SimPLe,
}


def agent_class(kind: object, type_name: object = None) -> type[Agent]:
    """The class that `agent.type` names, or else the built-in one that `agent.kind` does."""
    if str(kind) not in AGENTS:
        raise ConfigError(f"agent.kind cannot be {kind}: it should be {' or '.join(AGENTS)}.")
    if type_name is None:
        return AGENTS[str(kind)]
    found = load_class(type_name, Agent, AgentConfig)
    if missing := [name for name in ("Config", "Policy") if not hasattr(found, name)]:
        raise ConfigError(f"{type_name} must have a {missing[0]} class as an attribute.")
    for part in (found, found.Config, found.Policy):
        if missing := sorted(part.__abstractmethods__):
            raise ConfigError(f"{type_name} cannot be built: {part.__name__} lacks {missing[0]}.")
    return found


def build_agent(run: RunConfig, spec: EnvSpec, device: torch.device) -> Agent:
    """A new agent on `device`, initialised from torch's global generator."""
    agent = agent_class(run.agent.kind, run.agent.type)(run, spec, device)
    if run.enabled_objectives and not agent.objectives:
        name = min(run.enabled_objectives)
        raise ConfigError(
            f"{run.agent.type} trains no objectives, so objectives.{name} would do nothing. "
            f"Set objectives.{name}=null, or build `self.objectives` in the agent."
        )
    # Settings that do nothing would make a report show two methods where there is one.
    augments = any(isinstance(one, Host) for one in vars(agent).values())
    encodes = any(isinstance(one, Encoder) for one in agent.modules())
    ignored = {"encoder": not encodes, "augmentation": run.augmentation.enabled and not augments}
    for section in (name for name in ignored if ignored[name] and name not in run.unused()):
        raise ConfigError(
            f"{run.agent.type} ignores the recipe's {section}. Use it through `run.build_encoder` "
            f"and a `Host`, or name {section!r} in its config's `unused_in`."
        )
    return agent


def build_policy(run: RunConfig, spec: EnvSpec) -> Policy:
    """A CPU policy that awaits weights. Building it leaves torch's global generator alone."""
    kind = agent_class(run.agent.kind, run.agent.type).Policy
    with torch.random.fork_rng(devices=[]):
        return kind(run, spec).requires_grad_(False).eval()
