"""A policy as one ONNX graph, whose caller carries its state from step to step."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rl_repr.agents.frame_cache import shift_in
from rl_repr.errors import ConfigError
from rl_repr.experience import split_frames
from rl_repr.files import checked_suffix, replacing
from rl_repr.networks.distributions import RULED_OUT
from rl_repr.trained.policy import Moment, trajectory
from rl_repr.trained.saved_run import SavedRun

# Left alone, onnxruntime reports its use to Microsoft. It reads this when it is first loaded.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

_STACKS = {"frame": "stack", "vector": "vector_stack"}
_CHECKED_STEPS = 100
_TOLERANCE = 1e-3  # of a continuous action's range, and of a tie between discrete ones


class Step(nn.Module):
    """One greedy decision for N environments, with the stacking that `EnvGroup` does."""

    def __init__(self, run: SavedRun, *, masked: bool) -> None:
        super().__init__()
        self.policy, self.config, self.spec = run.policy, run.config, run.env.spec
        self.masked, spec = masked, self.spec
        first = np.zeros(len(spec.choices), int) if spec.choices else 0
        ends = [np.full(spec.actions, end) for end in (-1, 1)] if spec.continuous else [first] * 2
        dtype = torch.float32 if spec.continuous else torch.int64
        self.low, self.high = (torch.tensor(run.env.own_action(end), dtype=dtype) for end in ends)

    def blank_inputs(self, count: int) -> dict[str, Tensor]:
        frame, vector = split_frames(self.spec.blank(count))
        inputs = {"frame": torch.from_numpy(frame), "first": torch.ones(count, dtype=torch.bool)}
        if vector is not None:
            inputs["vector"] = torch.from_numpy(vector)
        if self.masked:
            inputs["action_mask"] = torch.ones(count, self.spec.actions, dtype=torch.bool)
        for name, stack in _STACKS.items():
            if name in inputs and "env.frame_stack" not in self.config.unused():
                inputs[stack] = torch.stack([inputs[name]] * self.config.env.frame_stack, dim=1)
        return inputs | self.policy.initial_state(count)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """The `action`, the policy's extras, and `next_NAME` for each stack and state entry.

        Args:
            inputs: The newest [N, ...] `frame`, any `vector` and `action_mask`, [N] `first`, and
                from the step before, the [N, F, ...] stacks and the policy's state.
        """
        state, stacks, carried = dict(inputs), {}, {}
        first, mask = state.pop("first"), state.pop("action_mask", None)
        for name, stack in ((name, stack) for name, stack in _STACKS.items() if name in inputs):
            newest = state.pop(name)
            stacks[name] = newest[:, None]
            if stack in state:
                padding = (
                    newest if self.config.env.padding == "repeat" else torch.zeros_like(newest)
                )
                stacks[name] = shift_in(state.pop(stack), newest, padding, first)
                carried[f"next_{stack}"] = stacks[name]
        observation = self.policy.observe(stacks["frame"], stacks.get("vector"), mask)
        (action, extras), following = self.policy.act(observation, state, first, None)
        if self.spec.continuous:
            share = (action.view(-1, *self.low.shape) + 1) / 2
            action = (self.low + share * (self.high - self.low)).clamp(self.low, self.high)
        else:
            action = self.low + action.view(-1, *self.low.shape)
        return {"action": action} | extras | carried | {f"next_{k}": following[k] for k in state}


def export(run: SavedRun, file: Path) -> dict[str, Any]:
    """Write the graph, but only if onnxruntime then plays as the policy does.

    Returns:
        Its `inputs` and `outputs` with their shapes, and the steps that were `checked`.
    """
    checked_suffix(file, "onnx")
    if reason := run.policy.why_not_exported:
        raise ConfigError(
            f"{run.config.recipe}'s policy cannot be exported, because {reason}. Run it from "
            "Python with rl_repr.load_policy."
        )
    with replacing(file) as draft:
        moments = list(trajectory(run, _CHECKED_STEPS, greedy=True))
        step = Step(run, masked=any(moment.mask is not None for moment in moments)).eval()
        model = _traced(step)
        env, facts = run.config.env, {"recipe": run.config.recipe, "steps": run.steps}
        facts |= {"protocol": env.model_dump(exclude=set(env.unused()))}
        onnx.helper.set_model_props(model, {"rl_repr": json.dumps(facts)})
        onnx.save(model, draft)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(draft, options, ["CPUExecutionProvider"])
        _check(session, step, moments)
    ports = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    shapes = {side: {one.name: one.shape for one in found} for side, found in ports.items()}
    return shapes | {"checked": _CHECKED_STEPS}


def _traced(step: Step) -> onnx.ModelProto:
    inputs, count = step.blank_inputs(3), torch.export.Dim("N")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what torchvision would add
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                step,
                (inputs, {}),  # torch takes a last dict for keyword arguments
                input_names=list(inputs),
                output_names=list(step(inputs)),
                dynamic_shapes=({name: {0: count} for name in inputs},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ConfigError(f"torch cannot export this policy's networks: {cause}") from error
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
        for value in node.outputs:
            if not value.is_graph_output():  # it has its operation's name, as an input may too
                value.name = f"inner/{value.name}"
    return program.model_proto


def _check(session: onnxruntime.InferenceSession, step: Step, moments: list[Moment]) -> None:
    names = [output.name for output in session.get_outputs()]
    inputs = {name: blank.numpy() for name, blank in step.blank_inputs(1).items()}
    low, high = step.low.numpy(), step.high.numpy()
    for number, moment in enumerate(moments):
        inputs |= {"frame": moment.stack[-1:], "first": np.array([moment.age == 0])}
        if moment.vectors is not None:
            inputs["vector"] = moment.vectors[-1:]
        if moment.mask is not None:
            inputs["action_mask"] = moment.mask[None]
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        inputs |= {name: outputs[f"next_{name}"] for name in inputs if f"next_{name}" in outputs}
        action = outputs["action"][0]
        if step.spec.continuous:
            same = (abs(action - moment.action) <= _TOLERANCE * (high - low)).all()
        elif (merits := outputs.get("q_values", outputs.get("log_probabilities"))) is not None:
            merits = merits.reshape(low.size, -1)  # a row for each part of the action
            ours, its = (
                merits[range(low.size), np.ravel(x - low)] for x in (action, moment.action)
            )
            same = abs(ours - its).max() <= _TOLERANCE * np.ptp(merits[merits > RULED_OUT / 2])
        else:
            same = np.array_equal(action, moment.action)
        if not same:
            raise ConfigError(
                f"At step {number} the graph chose {action}, and the policy {moment.action}, so "
                "nothing was written. A network of your own may do something that tracing misses."
            )
