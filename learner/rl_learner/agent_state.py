"""All that an agent's next update depends on, as plain arrays: to save, and to restore anywhere."""

from collections.abc import Mapping

import numpy as np
import torch

from rl_repr.agents import Agent
from rl_repr.weights import to_array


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
    for name, generator in _generators(agent).items():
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
    for offset, (name, generator) in enumerate(_generators(agent).items()):
        if name in arrays:
            generator.set_state(torch.tensor(arrays[name]))
        else:
            generator.manual_seed(seed + offset)


def _generators(agent: Agent) -> dict[str, torch.Generator]:
    found = [("global", torch.default_generator), *agent.generators().items()]
    if agent.device.type == "cuda":
        found.append(("global", torch.cuda.default_generators[torch.cuda.current_device()]))
    return {f"generator/{name}/{one.device.type}": one for name, one in found}
