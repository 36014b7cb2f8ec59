"""The one role that changes weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from rl_learner import agent_state
from rl_learner.fast_path import accelerate
from rl_learner.feeds import FEEDS, DatasetFeed, Feed
from rl_learner.resets import reset
from rl_learner.team import Meeting, RelayedReplay, Team
from rl_learner.transfers import transfers_to
from rl_repr.agents.pretraining import Pretraining
from rl_repr.agents.registry import build_agent
from rl_repr.compute import shares
from rl_repr.compute.choices import Device
from rl_repr.compute.devices import pick_device
from rl_repr.compute.hardware import default_threads, gpu_kernels, use_tf32, use_threads
from rl_repr.compute.machine import keep_freed_memory
from rl_repr.compute.optimization import drop_faded_moments
from rl_repr.compute.progress import report_progress, reporting_progress
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.compute.spinning import spin_only_when_quiet
from rl_repr.compute.weights import snapshot, views
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError, Diverged
from rl_repr.experience import Weights, sha256, under, within
from rl_repr.objectives.combined import Metrics
from rl_repr.plugins import load_class
from rl_repr.runs.migration import with_a_new_flow

Arrays = dict[str, np.ndarray]

_ADVICE = "A lower learning rate may help."


@dataclass(frozen=True)
class Trained:
    """A round's report: the new weights' version, each metric's sum and count, and what to say."""

    version: int
    sums: dict[str, float]
    counts: dict[str, int]
    notices: tuple[str, ...] = ()


class Learner:
    """Holds the agent, and the priority index beside it.

    Args:
        make_replay: Builds what the agent reads, where it runs. `feeds.py` names the kinds.
        threads: None for a number that suits this machine.
        lends: The collectors are in this process, and play only between updates. A CPU then
            publishes the weights themselves, and copies nothing.
        team: With several learners, this one's place among them. Only the first has replay.
    """

    def __init__(
        self,
        config: RunConfig,
        spec: EnvSpec,
        make_replay: Callable[[], Any],
        *,
        device: Device = "auto",
        threads: int | None = None,
        lends: bool = False,
        team: Team | None = None,
    ) -> None:
        self._threads, self._team = threads or default_threads(), team
        self._device = pick_device(device)
        use_threads(self._threads)
        keep_freed_memory()
        if self._threads > 1 and self._device.type == "cpu":
            spin_only_when_quiet(self)
        torch.manual_seed(draw_seed(stream(config.seed, "learner")))
        self._agent = agent = build_agent(config, spec, self._device)
        self._frozen = agent.freeze_encoders() if config.init and config.init.frozen else {}
        self._note_frozen()
        if config.data:  # as an attribute, so that the fast path finds its methods
            vars(agent)["pretraining"] = self._pretraining = Pretraining(agent)
        tf32 = use_tf32(config.precision, self._device)
        self._precision = "bf16" if agent.bf16 else "tf32" if tf32 else "fp32"
        self._path = accelerate(agent, config, self._precision, alone=team is None)
        self._config = config
        self._replay: Any = None if team and team.rank else make_replay()
        if team is not None:
            self._replay = RelayedReplay(self._replay, team)
        self._transfers = transfers_to(self._device, overlap=config.learner.overlap)
        self._lends = lends and self._device.type == "cpu"
        self._version = self._updates = self._reset_at = 0

    def hardware(self) -> dict[str, str | int]:
        """What this role computes with. The path turns eager if the guard rejects an update."""
        use_threads(self._threads)
        return {
            "device": str(self._device),
            "threads": torch.get_num_threads(),
            "precision": self._precision,
            "path": str(self._path),
        }

    def invite(self, host: str, folder: str | None) -> Meeting:
        assert self._team is not None
        return self._team.invite(host, folder)

    def join(self, meeting: Meeting) -> None:
        """Meet the other learners. All but the first then repeat its calls, until it is gone."""
        assert self._team is not None
        self._team.join(meeting, self._device)
        own = [load_class(name) for name in filter(None, [self._config.encoder.type])]
        shares.join(self._agent, tuple(x for x in own if not getattr(x, "splits_batches", False)))
        # Another kind of CPU may have rounded the initial weights differently.
        self._load(self._team.tell(None if self._team.rank else snapshot(self._agent)))
        # The first learner waits for this one, so its watch notices if this one is stuck.
        with reporting_progress(math.inf) if self._team.rank else nullcontext():
            while self._team.rank:
                method, *arguments = self._team.tell()
                getattr(self, method)(*arguments)

    def weights(self) -> Weights:
        """The policy, for collectors and the evaluator."""
        return Weights(self._version, snapshot(self._agent.policy))

    def inherit(self, arrays: Arrays) -> None:
        """Replace the initial values of some networks, named as `save` names them."""
        self._pass_on("inherit", arrays)
        self._load(arrays)

    def networks(self) -> tuple[int, Arrays]:
        """The weights' version, and every network."""
        return self._version, snapshot(self._agent)

    def save(self) -> tuple[Arrays, Arrays, dict[str, Any]]:
        """Every network; every other array that training depends on; and the rest, for JSON."""
        networks, arrays = snapshot(self._agent), agent_state.training_state(self._agent)
        for name, array in (networks | arrays).items():
            if not np.isfinite(array).all():
                raise Diverged(f"Training diverged: {name} is not finite. {_ADVICE}")
        for name, digest in self._frozen_digests.items():
            if sha256(snapshot(self._frozen[name])) != digest:
                raise ConfigError(
                    f"init.frozen is set, but {name} has changed. The agent or an objective "
                    "writes to its weights, or puts it back into training mode."
                )
        sampling = self._replay.state()
        rest = {"version": self._version, "sampling_rng": sampling.pop("rng")}
        rest["reset_at"] = self._reset_at
        rest["param_groups"] = agent_state.parameter_groups(self._agent)
        return networks, arrays | under("index", sampling), rest

    def restore(self, networks: Arrays, arrays: Arrays, rest: Mapping[str, Any]) -> None:
        """Undo `save`, on any device. `rest` also has the run's `steps` and `updates`."""
        self._pass_on("restore", networks, arrays, rest)
        config, steps = self._config, rest["steps"]
        use_threads(self._threads)
        seed = draw_seed(stream(config.seed, "learner", since=steps))
        networks, arrays = with_a_new_flow(networks, arrays, lambda: snapshot(self._agent))
        agent_state.restore(self._agent, networks, arrays, seed)
        agent_state.restore_groups(self._agent, rest.get("param_groups", {}))
        self._note_frozen()
        self._version, self._updates = rest["version"], rest["updates"]
        self._reset_at = rest.get("reset_at", 0)
        emptied_at = None if config.replay.saved else config.stream_lengths(steps)
        self._replay.restore(within(arrays, "index") | {"rng": rest["sampling_rng"]}, emptied_at)

    def train(self, steps: int, updates: int, *_inserts: None) -> tuple[Weights, Trained]:
        """Make one round's updates, from the run's first `steps` steps only.

        Args:
            _inserts: The shards' receipts. Taking them makes this call wait for its data.
        """
        self._pass_on("train", steps, updates)
        # By the steps, since a resume without replay leaves out some updates.
        due, on_policy = self._config.updates_by(steps), self._config.agent.sampling == "rollouts"
        # This is as late as it can be, so that an evaluation still sees the old weights.
        if not on_policy and self._config.resets_before(range(due - updates, due)):
            self._reset(self._updates)

        def round_() -> Iterator[Metrics]:
            feed = self._feed(steps, self._version)
            if isinstance(feed, DatasetFeed):
                yield from self._pretraining.train_round(feed.next_updates(updates))
            else:
                yield from self._agent.train_round(feed, updates)
            # The next rollout must come from the weights that learn from it.
            if on_policy and self._config.resets_before(range(due, due + updates)):
                self._reset(self._updates + updates)

        result = self._run(round_(), steps)
        self._updates += updates
        return result

    def pretrain(self, phase: str, steps: int, updates: int) -> tuple[Weights, Trained]:
        """Make some of a phase's updates, from the run's first `steps` steps."""
        self._pass_on("pretrain", phase, steps, updates)
        # A phase may learn from steps that any earlier weights played.
        made = self._agent.pretrain(phase, self._feed(steps, version=0), updates)
        return self._run(({f"pretraining/{k}": x for k, x in one.items()} for one in made), steps)

    def _load(self, arrays: Arrays) -> None:
        tensors = self._agent.state_dict()
        for name, array in arrays.items():
            tensors[name].copy_(torch.tensor(array))
        self._note_frozen()

    def _pass_on(self, *call: Any) -> None:
        if self._team and not self._team.rank:
            self._team.tell(call)

    def _reset(self, updates: int) -> None:
        use_threads(self._threads)  # an orthogonal matrix's rounding depends on them
        reset(self._agent, updates)
        self._reset_at = updates

    def _note_frozen(self) -> None:
        self._frozen_digests = {name: sha256(snapshot(one)) for name, one in self._frozen.items()}

    def _feed(self, steps: int, version: int) -> Feed:
        kind = DatasetFeed if self._config.data else FEEDS[self._config.agent.sampling]
        upload = self._transfers.upload
        return kind(
            self._config, self._replay, upload, steps, self._updates, version, self._reset_at
        )

    @torch.enable_grad()  # an environment in this process may have switched gradients off
    def _run(self, updates: Iterator[Metrics], steps: int) -> tuple[Weights, Trained]:
        use_threads(self._threads)
        done, reset_at = self._updates, self._reset_at
        scheduled = self._agent.follow_schedules(steps=steps, updates=done, reset_at=reset_at)
        if self._config.resets:
            scheduled["updates_since_reset"] = torch.tensor(done - reset_at, device=self._device)
        logged = defaultdict(list, {f"schedule/{k}": [x.float()] for k, x in scheduled.items()})
        with gpu_kernels(self._device, deterministic=self._config.learner.deterministic):
            for metrics in updates:
                report_progress()
                if self._device.type == "cpu":
                    for optimizer in self._agent.optimizers().values():
                        drop_faded_moments(optimizer)
                for name, value in metrics.items():
                    logged[name].append(value.detach())
        policy = self._agent.policy
        published: Callable[[], Arrays] = dict
        if not (self._team and self._team.rank):
            published = partial(views, policy) if self._lends else self._transfers.download(policy)
        totals = torch.stack([torch.stack(values).sum() for values in logged.values()])
        shares.average([totals])
        sums = dict(zip(logged, totals.tolist(), strict=True))
        if broken := [name for name, value in sums.items() if not math.isfinite(value)]:
            raise Diverged(
                f"Training diverged at step {steps}: {broken[0]} is {sums[broken[0]]}. {_ADVICE}"
            )
        self._version += 1
        counts = {name: len(values) for name, values in logged.items()}
        report = Trained(self._version, sums, counts, self._path.take_notices())
        return Weights(self._version, published(), self._lends), report
