"""Saves and restores everything that an agent's next update depends on, on any device."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rl_repr.agents import Agent
from rl_repr.compute.weights import to_array

Groups = dict[str, list[dict[str, Any]]]


def training_state(agent: Agent) -> dict[str, np.ndarray]:
    """Return the optimisers' state, the generators' and the update count, but not the networks."""
    names: dict[torch.Tensor, str] = {
        parameter: name for name, parameter in agent.named_parameters()
    }
    arrays = {"updates": np.array([agent.updates])}
    for title, optimizer in agent.optimizers().items():
        for parameter, moments in optimizer.state.items():
            for kind, value in moments.items():
                arrays[f"optimizer/{title}/{names[parameter]}/{kind}"] = to_array(value)
    for name, generator in generators(agent).items():
        arrays[name] = generator.get_state().numpy()
    return arrays


def restore(
    agent: Agent, networks: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray], seed: int
) -> None:
    """Load what `snapshot` and `training_state` returned.

    Args:
        seed: Seeds the generators that were saved on another kind of device and cannot be loaded.
    """
    agent.load_state_dict({name: torch.tensor(array) for name, array in networks.items()})
    agent.updates = int(arrays["updates"][0])
    parameters, optimizers = dict(agent.named_parameters()), agent.optimizers()
    for key, array in arrays.items():
        if key.startswith("optimizer/"):
            _, title, name, kind = key.split("/")
            parameter, value = parameters[name], torch.tensor(array, device=agent.device)
            # The fused step needs moments in their parameter's layout; load_state_dict drops it.
            is_scalar = kind == "step" or value.shape != parameter.shape
            moment = value if is_scalar else torch.empty_like(parameter).copy_(value)
            optimizers[title].state[parameter][kind] = moment
    for offset, (name, generator) in enumerate(generators(agent).items()):
        if name in arrays:
            generator.set_state(torch.tensor(arrays[name]))
        else:
            generator.manual_seed(seed + offset)


def parameter_groups(agent: Agent) -> Groups:
    """Return each optimiser's current parameter groups for JSON, with parameters by name."""
    names = {parameter: name for name, parameter in agent.named_parameters()}

    def plain(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [plain(one) for one in value]
        if isinstance(value, torch.Tensor):
            return {"tensor": value.tolist()}
        return value.item() if isinstance(value, np.generic) else value

    return {
        title: [
            {key: plain(value) for key, value in group.items() if key != "params"}
            | {"params": [names[parameter] for parameter in group["params"]]}
            for group in optimizer.param_groups
        ]
        for title, optimizer in agent.optimizers().items()
    }


def restore_groups(agent: Agent, saved: Groups) -> None:
    """Load what `parameter_groups` returned, including groups that were added during the run."""
    parameters, optimizers = dict(agent.named_parameters()), agent.optimizers()

    def typed(value: Any, built: Any = None) -> Any:
        if isinstance(value, dict) and value.keys() == {"tensor"}:
            tensor = torch.tensor(value["tensor"], device=agent.device)
            return built.copy_(tensor) if isinstance(built, torch.Tensor) else tensor
        return tuple(map(typed, value)) if isinstance(value, list) else value

    for title, groups in saved.items():
        optimizer = optimizers[title]
        for number, group in enumerate(groups):
            added = number == len(optimizer.param_groups)
            built = {} if added else optimizer.param_groups[number]
            built |= {key: typed(value, built.get(key)) for key, value in group.items()}
            built["params"] = [parameters[name] for name in group["params"]]
            if added:
                optimizer.add_param_group(built)


def generators(agent: Agent) -> dict[str, torch.Generator]:
    """Return the agent's generators and torch's global ones, by their names in checkpoints."""
    found = [("global", torch.default_generator), *agent.generators().items()]
    if agent.device.type == "cuda":
        found.append(("global", torch.cuda.default_generators[torch.cuda.current_device()]))
    elif agent.device.type == "mps":
        found.append(("global", torch.mps._get_default_mps_generator()))
    return {f"generator/{name}/{one.device.type}": one for name, one in found}
