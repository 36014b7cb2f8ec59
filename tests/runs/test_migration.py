"""Runs of the first release, whose settings lack those that came later, behave as they did."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import rl_cluster
import rl_repr
from conftest import every_recipe
from rl_repr.runs.checkpoint import load_newest
from rl_repr.runs.migration import with_later_settings
from rl_repr.recipes.resolution import resolve
from rl_repr.recipes import schema
from rl_repr.settings.documents import dump, flatten, nest
from stored_runs import as_released

# What the release did on any environment. Its files name none of the settings that are False.
AS_RELEASED = {
    "der": {"agent.value_min": -10, "agent.value_max": 10, "agent.eval_noise": False},
    "drq": {"agent.scale_rewards": False},
    "tempal": {"agent.scale_rewards": False, "tempal.whole_image": False},
}
SIZE = {"env.frame_size": 40}  # at which every encoder dropped some rows


def released(train, recipe):
    """A run with the release's behaviour, and a copy of it, `old`, in the release's form."""
    settings = AS_RELEASED[recipe] | SIZE | {"encoder.whole_image": False, "agent.reward_clip": 1}
    run = train(recipe, steps=208, settings=settings)
    shutil.copytree(run.directory, "old")
    later = {key for key, value in settings.items() if value is False}
    for folder in Path("old/checkpoints").glob("step-*"):
        state, manifest = (
            json.loads((folder / name).read_bytes()) for name in ("state.json", "manifest.json")
        )
        stored = flatten(state["settings"])
        state["settings"] = nest(
            [{key: stored[key] for key in stored.keys() - later - {"learner.deterministic"}}]
        )
        data = json.dumps(state).encode()
        manifest["sha256"]["state.json"] = hashlib.sha256(data).hexdigest()
        (folder / "state.json").write_bytes(data)
        (folder / "manifest.json").write_text(json.dumps(manifest | {"format": 2}))
        Path("old/config.yaml").write_text(dump(state["settings"]))
    return run


@pytest.mark.parametrize("recipe", AS_RELEASED)
def test_a_released_run_repeats_its_score_and_goes_on_as_it_began(train, recipe):
    run = released(train, recipe)
    assert not [
        name for name in load_newest(Path("old/checkpoints")).arrays("networks") if "scale" in name
    ]
    assert rl_cluster.evaluate("old", quiet=True) == run.summary["score"]
    assert resolve("old/config.yaml").agent.reward_clip == 1
    assert resolve("old/config.yaml") == resolve(run.directory / "config.yaml")

    placement = {"inline": True, "device": "cpu", "threads": 1, "quiet": True}
    old, new = (rl_cluster.resume(path, steps=256, **placement) for path in ("old", run.directory))
    assert old.summary["weights_sha256"] == new.summary["weights_sha256"]
    assert old.summary["weights_sha256"] != run.summary["weights_sha256"]


def test_a_released_encoder_embeds_as_it_did_in_a_run_that_sees_the_whole_image(train):
    released(train, "tempal")
    reuse = SIZE | {"tempal.encoder_from": "old", "tempal.frozen": True}
    new = train("tempal", steps=64, settings=reuse).directory
    stacks = np.random.default_rng(0).integers(256, size=(4, 1, 1, 40, 40), dtype=np.uint8)
    before, after = (rl_repr.load_encoder(run) for run in ("old", new))
    assert after.network.output.in_features == 4 * before.network.output.in_features
    np.testing.assert_allclose(after.encode_stacks(stacks), before.encode_stacks(stacks), atol=1e-5)

    narrower = {"tempal.encoder_from": new, "tempal.whole_image": False}
    with pytest.raises(rl_repr.ConfigError, match=r"Set tempal\.whole_image=true"):
        train("tempal", settings=SIZE | narrower)


def with_the_released_flow_network(run):
    """Its weights and moments had other names, and its last layer another shape and a bias."""
    weights = ("correspondence_weight", "still_weight", "spill_weight")
    as_released(run, without=[f"objectives.psrl.{name}" for name in weights])
    for file in Path(run).glob("checkpoints/*/*.safetensors"):
        arrays = safetensors.numpy.load_file(file)
        arrays = {name.replace(".flow.", ".flow_network."): x for name, x in arrays.items()}
        if arrays.pop("objectives.psrl.flow_network.output.weight", None) is not None:
            arrays["objectives.psrl.flow_network.flow.weight"] = np.ones((2, 64, 3, 3), "f")
            arrays["objectives.psrl.flow_network.flow.bias"] = np.ones(2, "f")
        safetensors.numpy.save_file(arrays, file)
        manifest = json.loads(file.with_name("manifest.json").read_bytes())
        manifest["sha256"][file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
        file.with_name("manifest.json").write_text(json.dumps(manifest | {"format": 2}))


def test_a_released_psrl_run_keeps_all_but_its_flow_network(train):
    run = train("psrl", steps=204, settings={"env.frame_size": 44})
    with_the_released_flow_network(run.directory)
    before = load_newest(run.directory / "checkpoints").arrays("networks")
    assert rl_cluster.evaluate(run.directory, quiet=True) == run.summary["score"]
    with pytest.raises(rl_repr.ConfigError, match="earlier flow"):
        rl_cluster.plot(run.directory, kind="flow", steps=10)

    rl_cluster.resume(run.directory, steps=205, inline=True, device="cpu", threads=1, quiet=True)
    saved = load_newest(run.directory / "checkpoints")
    after, moments = saved.arrays("networks"), saved.arrays("learner")
    for name, array in after.items():
        if f"optimizer/agent/{name}/step" in moments:
            is_new = name.startswith("objectives.psrl.flow.")
            assert moments[f"optimizer/agent/{name}/step"] == (2 if is_new else 10)
            assert is_new or np.abs(array - before[name]).max() < 1e-3
    assert rl_cluster.plot(run.directory, steps=10)["kind"] == "flow"


@pytest.mark.parametrize(
    ("recipe", "env"), every_recipe("Catch", "Reach") + every_recipe("Pong", "cartpole-swingup")
)
def test_todays_settings_need_nothing_added(recipe, env):
    stored = flatten(schema.as_tree(resolve(recipe, settings={"env.id": env})))
    assert with_later_settings(stored) == stored
