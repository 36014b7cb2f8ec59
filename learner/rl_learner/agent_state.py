"""All that an agent's next update depends on, as plain arrays: to save, and to restore anywhere."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rl_repr.agents import Agent
from rl_repr.compute.weights import to_array

Groups = dict[str, list[dict[str, Any]]]


def training_state(agent: Agent) -> dict[str, np.ndarray]:
    """Optimisers, random generators and the update count; the networks are saved apart."""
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
    """Undo `snapshot` and `training_state`.

    Args:
        seed: For generators that were saved on another kind of device, and so do not carry over.
    """
    agent.load_state_dict({name: torch.tensor(array) for name, array in networks.items()})
    agent.updates = int(arrays["updates"][0])
    parameters, optimizers = dict(agent.named_parameters()), agent.optimizers()
    for key, array in arrays.items():
        if key.startswith("optimizer/"):
            _, title, name, kind = key.split("/")
            parameter, value = parameters[name], torch.tensor(array, device=agent.device)
            # The fused step needs moments in their parameter's layout; load_state_dict drops it.
            moment = value if kind == "step" else torch.empty_like(parameter).copy_(value)
            optimizers[title].state[parameter][kind] = moment
    for offset, (name, generator) in enumerate(generators(agent).items()):
        if name in arrays:
            generator.set_state(torch.tensor(arrays[name]))
        else:
            generator.manual_seed(seed + offset)


def parameter_groups(agent: Agent) -> Groups:
    """Each optimiser's groups as they are by now, for JSON. Parameters go by their names."""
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
    """Undo `parameter_groups`, groups that were added during the run included."""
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
    """The agent's own and torch's global ones, by the names that checkpoints give them."""
    found = [("global", torch.default_generator), *agent.generators().items()]
    if agent.device.type == "cuda":
        found.append(("global", torch.cuda.default_generators[torch.cuda.current_device()]))
    elif agent.device.type == "mps":
        found.append(("global", torch.mps._get_default_mps_generator()))
    return {f"generator/{name}/{one.device.type}": one for name, one in found}
