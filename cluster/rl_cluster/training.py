"""`train`: from a recipe to a finished run directory."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from rl_cluster.display import Display
from rl_cluster.evaluation import describe, play_games
from rl_cluster.loop import run_rounds
from rl_cluster.placement import Placement, Plan, make_plan
from rl_cluster.run_directory import CHECKPOINTS, RunDirectory, check_vacant
from rl_cluster.runtimes import open_runtime
from rl_cluster.runtimes.base import Future
from rl_cluster.tally import Tally
from rl_cluster.team import Team, start_team
from rl_learner import checkpoint
from rl_repr.config import Config
from rl_repr.envs import inspect_env
from rl_repr.errors import ConfigError
from rl_repr.hardware import Device
from rl_repr.recipes import departures, resolve, schema
from rl_repr.recipes.documents import flatten
from rl_repr.weights import sha256


class Run(NamedTuple):
    """A finished run: its directory, and the contents of its `summary.json`."""

    directory: Path
    summary: dict[str, Any]


def train(
    recipe: str | Path,
    *,
    env: str | None = None,
    out: str | Path | None = None,
    preset: str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    frames: int | None = None,
    envs: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    settings: Mapping[str, Any] | None = None,
    collectors: int | None = None,
    shards: int = 1,
    inline: bool = False,
    address: str | None = None,
    device: Device = "auto",
    threads: int | None = None,
    quiet: bool = False,
) -> Run:
    """Train an agent. The arguments are the flags of `rl-repr train`.

    Args:
        settings: What `key=value` sets, by dotted or nested key.
        quiet: Show no progress.

    Raises:
        ConfigError: For bad input, before any worker starts.
    """
    given = schema.checked(flatten(settings or {}))
    flags = {"env.id": env, "seed": seed, "steps": steps, "envs": envs}
    flags |= {"eval.every": eval_every, "eval.episodes": eval_episodes}
    flags = {key: value for key, value in flags.items() if value is not None}
    if twice := flags.keys() & given.keys():
        raise ConfigError(f"{min(twice)} is given twice, by its flag and as a setting. Keep one.")
    config = resolve(recipe, preset=preset, settings=given | flags, frames=frames)
    placement = Placement.from_flags(
        collectors=collectors,
        shards=shards,
        inline=inline,
        address=address,
        device=device,
        threads=threads,
    )
    path = None if out is None else Path(out).expanduser()
    if path is not None:
        check_vacant(path)
    spec = inspect_env(config.env)
    plan = make_plan(config, spec, placement)

    with open_runtime(plan) as runtime:
        team = start_team(runtime, config, spec, plan)
        hardware = team.hardware()
        with closing(RunDirectory(config, path)) as directory:
            trainer = _Trainer(config, team, directory, Display(quiet=quiet))
            trainer.introduce(plan, hardware)
            trainer.run()
        team.close()
    return Run(directory.path, directory.summary)


class _Trainer:
    """Follows the loop, and keeps the run directory and the display current."""

    def __init__(self, config: Config, team: Team, directory: RunDirectory, display: Display):
        self._config = config
        self._team = team
        self._directory = directory
        self._display = display
        self._tally = Tally(config)

    def introduce(self, plan: Plan, hardware: dict[str, Any]) -> None:
        config, say = self._config, self._display.say
        runtime = "inline" if plan.placement.inline else "ray"
        changed = departures(config)
        self._summarise(
            status="running",
            recipe=config.recipe,
            preset=config.preset,
            departures=changed,
            env=config.env.id,
            seed=config.seed,
            placement={"runtime": runtime, "shards": len(plan.shard_envs), "roles": hardware},
            restarts=0,
            weights_sha256=None,
            score=None,
        )
        say(
            f"{config.recipe} on {config.env.id}, preset {config.preset}, seed {config.seed}: "
            f"{config.steps:,} steps ({config.steps * config.env.action_repeat:,} frames) "
            f"from {config.envs} environment(s), runtime {runtime}"
        )
        for role, found in hardware.items():
            precision = f", {found['precision']}" if "precision" in found else ""
            say(f"  {role}: {found['device']}, {found['threads']} thread(s){precision}")
        say(
            f"  replay: {len(plan.shard_envs)} shard(s), {plan.replay_bytes / 1e9:.2f} GB when full"
        )
        if changed:
            listed = ", ".join(f"{key}={value}" for key, value in changed.items())
            say(f"  departures from the paper: {listed}")
        if config.steps <= config.replay.warmup_steps:
            say(
                f"  Nothing will be learnt: the warm-up (replay.warmup_steps) takes "
                f"{config.replay.warmup_steps:,} steps."
            )
        say(f"  writing to {self._directory.path}")

    def run(self) -> None:
        try:
            weights = self._train()
            self._save_checkpoint()  # first, so that an interrupted evaluation loses nothing
            score = self._evaluate(weights) | {"checkpoint": "final", "steps": self._tally.steps}
        except (KeyboardInterrupt, SystemExit):
            self._summarise(status="stopped")
            raise
        except Exception as error:
            self._summarise(status="failed", error=f"{type(error).__name__}: {error}")
            raise
        self._summarise(status="finished", score=score)

    def _train(self) -> Future:
        config, tally, note = self._config, self._tally, ""
        with self._display.bar("train", config.steps, "steps") as bar:
            for finished in run_rounds(config, self._team):
                tally.add(finished)
                last = tally.steps == config.steps
                if last or finished.round.passes_multiple_of(config.log_every):
                    line = tally.take_line()
                    self._directory.log(line)
                    self._summarise()
                    note = f"score {line['train/score']:,.1f}" if "train/score" in line else note
                bar.show(tally.steps, note)
                if not last and finished.round.passes_multiple_of(config.eval.every):
                    score = self._evaluate(finished.weights)
                    self._display.say(f"score at step {tally.steps:,}: {describe(score)}")
        return finished.weights

    def _evaluate(self, weights: Future) -> dict[str, Any]:
        with self._tally.clock_stopped():
            score = play_games(self._team.evaluator, weights, self._config, self._display)
        scores = {f"eval/{name}": score[name] for name in ("mean", "std", "capped")}
        self._directory.log(self._tally.counters() | scores)
        return score

    def _save_checkpoint(self) -> None:
        tally = self._tally
        saved = checkpoint.Checkpoint(
            settings=schema.as_tree(self._config),
            steps=tally.steps,
            updates=tally.updates,
            version=tally.version,
            networks=self._team.learner.call("networks").result(),
        )
        checkpoint.save(saved, self._directory.path / CHECKPOINTS)
        self._summarise(weights_sha256=sha256(saved.networks))

    def _summarise(self, **entries: Any) -> None:
        rate = self._tally.steps_per_second
        self._directory.summarise(**entries, **self._tally.counters(), steps_per_second=rate)
