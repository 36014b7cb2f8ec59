"""Probing runs on one dataset. What several of them have in common is computed once."""

import hashlib

import numpy as np

from rl_repr.analysis.probes import linear
from rl_repr.analysis.probes.features import features_of, raw_pixels, untrained_policy
from rl_repr.analysis.probes.read_outs import read_outs, with_means
from rl_repr.analysis.probes.sample import Sample, draw
from rl_repr.compute.weights import snapshot
from rl_repr.datasets import Dataset, Split, split_of
from rl_repr.errors import ConfigError
from rl_repr.experience import sha256
from rl_repr.runs.probes import Probe, Scores
from rl_repr.trained.saved_run import SavedRun


class Prober:
    """Reads from at most `components` numbers, on at most `samples` steps."""

    def __init__(self, dataset: Dataset, *, samples: int, components: int) -> None:
        if dataset.games < len(Split):
            raise ConfigError(
                f"The dataset {dataset.path} has {dataset.games} game(s), and a probe needs three "
                "or more, to fit, tune and score on different ones. Collect one with more --envs."
            )
        self._dataset, self._samples, self._components = dataset, samples, components
        self._sample: tuple[object, Sample] | None = None
        self._known: dict[object, Scores] = {}

    def probe(self, run: SavedRun, branch: str | None = None) -> Probe:
        branch, view, sample = run.branch_name(branch), *self._sample_for(run)
        found = {}
        for source, policy in {"encoder": run.policy, "untrained": untrained_policy(run)}.items():
            encoder = policy.branches()[branch]
            network = encoder.network
            # Equal weights may still be used differently, as with `encoder.rescale`.
            settings = getattr(network, "config", None), run.config.augmentation
            key = view, sha256(snapshot(network)), repr(settings)
            found[source] = self._scores(key, features_of(run, encoder, sample), sample)
        return Probe(
            dataset=self._dataset.sha256,
            dataset_name=self._dataset.path.name,
            env=self._dataset.env.id,
            samples=self._samples,
            components=self._components,
            branch=branch,
            steps=run.steps,
            weights_sha256=run.checkpoint.state["weights_sha256"],
            scores=found | {"pixels": self._scores(view, raw_pixels(sample), sample)},
        )

    def _sample_for(self, run: SavedRun) -> tuple[object, Sample]:
        env = run.config.env
        self._dataset.show_as(env)
        view = self._dataset.spec, env.frame_stack, env.padding, env.margin, *env.keys, env.channels
        if self._sample is None or self._sample[0] != view:
            self._sample = None  # to hold one at a time
            self._sample = view, draw(self._dataset, env, self._samples)
        return self._sample

    def _scores(self, key: object, features: linear.Features, sample: Sample) -> Scores:
        if key not in self._known:
            self._known[key] = score(features, sample, self._components)
        return self._known[key]


def score(features: linear.Features, sample: Sample, components: int) -> Scores:
    """Every read-out's score on the test games, with the means of their groups."""
    splits, found = splits_of(sample), {}
    if (training := splits == Split.TRAINING).sum() > 1:
        inputs = linear.principal_components(features, training, components)
        found = linear.scores(inputs, read_outs(sample), splits)
    if not found:
        counts = ", ".join(f"{(splits == one).sum():,} for {one.name.lower()}" for one in Split)
        raise ConfigError(
            f"The dataset {sample.dataset.path} has too few different steps to probe: {counts}. "
            "Collect more --steps, with --epsilon if a policy plays."
        )
    return with_means(found)


def splits_of(sample: Sample) -> np.ndarray:
    """[N] each step's `Split`, or −1.

    Atari's games begin alike, so Anand et al. leave out a test step that the others have shown.
    """
    splits = split_of(sample.now.games)
    if sample.dataset.env.family != "atari":
        return splits
    looks = np.array([hashlib.sha1(stack).hexdigest() for stack in sample.stacks])
    tested = splits == Split.TEST
    return np.where(tested & np.isin(looks, looks[~tested]), -1, splits)
