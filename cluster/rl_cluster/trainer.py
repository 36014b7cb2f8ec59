"""Following a run: its metrics, evaluations, checkpoint and progress."""

from contextlib import ExitStack
from typing import Any

from rl_cluster.display import Bar, Display
from rl_cluster.evaluation import describe, play_games
from rl_cluster.loop import Finished, run_rounds
from rl_cluster.placement import Plan
from rl_cluster.run_directory import RunDirectory
from rl_cluster.runtimes.base import Future
from rl_cluster.schedule import updates_by
from rl_cluster.tally import Tally
from rl_cluster.team import Team
from rl_learner import checkpoint
from rl_repr.config import Config
from rl_repr.recipes import departures, schema
from rl_repr.weights import sha256


class Trainer:
    """Follows the loop, and keeps the run directory and the display current."""

    def __init__(self, config: Config, team: Team, directory: RunDirectory, display: Display):
        self._config = config
        self._team = team
        self._directory = directory
        self._display = display
        self._tally = Tally(config)
        self._score_note = ""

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
        if not updates_by(config, config.steps):
            wait = config.round_size if config.agent.kind == "ppo" else 0
            say(
                "  The policy will learn nothing: its first update needs "
                f"{config.warmup_steps + max(wait, 1):,} steps or more."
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
        """Returns the final weights."""
        display, pretraining_bar = self._display, None
        with display.bar("train", self._config.steps, "steps") as bar, ExitStack() as pretraining:
            for event in run_rounds(self._config, self._team):
                if isinstance(event, Finished):
                    self._record_round(event, bar)
                    continue
                line = self._tally.add_slice(event)
                self._directory.log(line, axis="pretraining/updates")
                pretraining_bar = pretraining_bar or pretraining.enter_context(
                    display.bar("pretrain", event.total, "updates")
                )
                pretraining_bar.show(event.done, f"loss {line['pretraining/loss']:.2f}")
                if event.done == event.total:
                    pretraining.close()
                    bar.forget_rate()
                    self._check_pretraining(line["pretraining/loss"])
        return event.weights

    def _check_pretraining(self, loss: float) -> None:
        """The loss starts on a plateau, and an encoder still on it gives a useless history."""
        assert self._config.history is not None
        if loss > 0.99 * (chance := self._config.history.chance_loss):
            warning = (
                f"Pretraining ended with a loss of {loss:.2f}, and guessing gives {chance:.2f}, so "
                "the history says little yet. Raise tempal.pretraining_updates or tempal.pairs."
            )
            self._display.say(f"Warning: {warning}")
            self._summarise(warning=warning)

    def _record_round(self, finished: Finished, bar: Bar) -> None:
        config, tally = self._config, self._tally
        tally.add(finished)
        last = tally.steps == config.steps
        if last or finished.round.passes_multiple_of(config.log_every):
            line = tally.take_line()
            self._directory.log(line)
            self._summarise()
            if "train/score" in line:
                self._score_note = f"score {line['train/score']:,.1f}"
        bar.show(tally.steps, self._score_note)
        if not last and finished.round.passes_multiple_of(config.eval.every):
            score = self._evaluate(finished.weights)
            self._display.say(f"score at step {tally.steps:,}: {describe(score)}")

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
        checkpoint.save(saved, self._directory.path / checkpoint.CHECKPOINTS)
        self._summarise(weights_sha256=sha256(saved.networks))

    def _summarise(self, **entries: Any) -> None:
        rate = self._tally.steps_per_second
        self._directory.summarise(**entries, **self._tally.counters(), steps_per_second=rate)
