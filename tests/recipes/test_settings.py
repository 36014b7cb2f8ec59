import codecs
from pathlib import Path

import pytest

from conftest import every_recipe
from rl_repr import ConfigError
from rl_repr.recipes import schema
from rl_repr.recipes.library import presets
from rl_repr.recipes.resolution import departures, resolve
from rl_repr.settings.documents import dump, parse_overrides

FILE = """\
recipe: der
env: Pong
steps: 1e5
agent:
  learning_rate: 3e-4
  dueling: false
"""


def from_arguments(*arguments):
    return resolve("der", settings={"env.id": "Pong"} | parse_overrides(arguments))


def from_file(data):
    Path("mine.yaml").write_bytes(data)
    return resolve("mine.yaml")


def test_numbers_and_switches_are_read_alike_from_files_and_arguments():
    config = from_arguments("steps=1e5", "agent.learning_rate=3e-4", "agent.dueling=false")
    assert (config.steps, type(config.steps)) == (100_000, int)
    assert config.agent.learning_rate == 0.0003
    assert config.agent.dueling is False
    assert from_file(FILE.encode()) == config


@pytest.mark.parametrize(
    "data",
    [
        FILE.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + FILE.encode(),
        FILE.encode("utf-16"),
        FILE.replace("3e-4", "3E-4").replace("1e5", "100_000").encode(),
        FILE.replace("agent:\n  l", "agent.l").replace("  dueling", "agent.dueling").encode(),
        (FILE + "  double_q: &yes true\nreplay: {saved: *yes}\n").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "spellings", "dotted", "alias"],
)
def test_a_file_from_another_editor_gives_the_same_settings(data):
    assert from_file(data) == from_file(FILE.encode())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (FILE + "steps: 5\n", "duplicate key"),
        (FILE + "agent.dueling: true\n", "agent.dueling is given twice"),
        (FILE + "replay:\n  capacty: 5\n", "replay.capacty; the nearest is replay.capacity"),
        (FILE.replace("recipe: der\n", ""), "must name the recipe"),
        (FILE.replace("  dueling", "\tdueling"), "not valid YAML at line 6"),
        ("", "must hold"),
        (FILE + "#" * 1_000_000, "over 1 MB"),
        (FILE + "seed: " + "[" * 100_000, "nested more than 16 deep"),
        (FILE + "seed: [" + "1, " * 300_000 + "]", "over 5,000 values"),
        (FILE + "eval: &loop {every: *loop}", "counting its aliases"),
        (
            FILE
            + "a0: &a0 [1, 1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "counting its aliases",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_faulty_file_is_refused_with_the_cause(text, named):
    with pytest.raises(ConfigError, match=named):
        from_file(text.encode())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("agent.batch_size=2.5", ["agent.batch_size", "2.5"]),
        ("agent.batch_size=true", ["agent.batch_size"]),
        ("agent.discount=1.5", ["agent.discount", "1.5"]),
        ("agent.learning_rate=.nan", ["agent.learning_rate"]),
        ("agent.batch_sise=8", ["agent.batch_sise", "agent.batch_size"]),
        ("batch_size=8", ["nearest is agent.batch_size"]),
        ("agnet.n_step=3", ["agnet.n_step", "nearest is agent.n_step"]),
        ("objectives.psrl.term=C", ["nearest is objectives.psrl.terms"]),
        ("agent=3", ["agent is a group"]),
        ("agent.n_step", ["key=value"]),
        ("agent.loss=huber agent.atoms=11", ["agent.atoms does not apply", "nearest"]),
        ("objectives.psrl.terms=C", ["objectives.psrl does not apply", "encoder.fusion=late"]),
        ("env.sticky_actions=0.25", ["env.sticky_actions does not apply", "nearest"]),
        ("replay.capacity=1000", ["replay.warmup_steps (1600) exceeds replay.capacity (1000)"]),
        ("--steps 10000000000 replay.capacity=1e10", ["70,880.0 GB", "this machine has"]),
        ("agent.scale_rewards=false", ["agent.scale_rewards does not apply", "agent.value_min"]),
        ("agent.noisy_sigma=0 agent.eval_noise=true", ["agent.eval_noise does not apply"]),
        ("agent.value_min=3 agent.value_max=2", ["must be below"]),
        ("env.frame_size=8", ["env.frame_size", "25"]),
        ("--steps 2.5", ["--steps"]),
        ("--steps 10 --frames 40", ["--steps or --frames"]),
        ("--preset smok", ["'smoke'"]),
        ("--collectors 2", ["--collectors 2", "--envs to 2"]),
        ("--shards 0", ["--shards"]),
        ("--inline --address auto", ["--inline", "--address"]),
    ],
)
def test_bad_input_exits_2_before_anything_starts(cli, monkeypatch, arguments, named):
    monkeypatch.setattr("rl_cluster.api.start.open_runtime", lambda _: pytest.fail("it started"))
    result = cli("train", "der", "--env", "Catch", *arguments.split())
    assert result.returncode == 2
    assert [part for part in named if part not in result.stderr] == []
    assert result.stderr.count("Error") == 1
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("recipe", "arguments", "named"),
    [
        ("ppo", "agent.n_step=3", "agent.n_step does not apply.*agent is ppo"),
        ("der", "agent.epochs=3", "agent.epochs does not apply.*agent is rainbow"),
        ("der", "agent.kind=ppo", "agent.kind does not apply"),
        ("ppo", "agent.epochs=0", "agent.epochs cannot be 0"),
        ("ppo", "replay.capacity=5000", "replay.capacity does not apply"),
        ("psrl", "objectives.psrl.terms=none objectives.psrl.weight=2", "terms is none"),
        ("psrl", "agent.kind=sac", "agent.kind does not apply"),
        ("drq", "agent.views=2", "agent.views does not apply.*agent is rainbow"),
        ("drq", "env.margin=2", "Unknown setting"),
        ("ppo", "tempal.window=2", "tempal.window does not apply.*agent is ppo"),
        ("der", "tempal.window=2", "tempal.window does not apply.*agent is rainbow"),
        ("ppo", "agent.consistency_weight=1", "nothing is augmented"),
        ("ppo", "envs=1 steps_per_round=1", "Raise steps_per_round"),
        ("tempal", "tempal.branches=instant tempal.window=2", "tempal.window does not apply"),
        ("tempal", "tempal.branches=history encoder.fusion=late", "encoder.fusion does not apply"),
        ("tempal", "tempal.encoder_from=a tempal.random_steps=50", "replaces pretraining"),
        ("tempal", "tempal.frozen=true tempal.pretraining_updates=0 tempal.pairs=8", "is true"),
        ("tempal", "tempal.random_steps=0", "no pair to pretrain on"),
        ("tempal", "encoder.convolutions=small env.frame_size=30", "36 or more"),
    ],
)
def test_a_setting_that_does_not_suit_the_recipe_is_refused(recipe, arguments, named):
    with pytest.raises(ConfigError, match=named):
        resolve(recipe, settings={"env.id": "Pong"} | parse_overrides(arguments.split()))


@pytest.mark.parametrize(
    ("recipe", "arguments"),
    [
        ("psrl", "objectives.psrl=null"),
        ("ppo", "objectives.spr.steps=2 objectives.curl={} augmentation=crop"),
        ("tempal", "tempal=null"),
        ("tempal", "tempal.branches=history"),
        ("tempal", "tempal.branches=instant"),
        ("tempal", "tempal.encoder_from=1e3 tempal.frozen=true"),
    ],
)
def test_saved_settings_give_the_same_run(recipe, arguments):
    settings = {"env.id": "Pong"} | parse_overrides(arguments.split())
    saved = schema.as_tree(resolve(recipe, preset="cpu", settings=settings))
    assert schema.as_tree(from_file(dump(saved).encode())) == saved


def test_a_misspelt_recipe_suggests_the_nearest():
    with pytest.raises(ConfigError, match="nearest is 'psrl'"):
        resolve("prsl", settings={"env.id": "Pong"})


def test_a_budget_in_frames_counts_action_repeats():
    assert resolve("der", settings={"env.id": "Pong"}, frames=400_000).steps == 100_000
    assert resolve("der", settings={"env.id": "Catch"}, frames=400_000).steps == 400_000


@pytest.mark.parametrize("preset", presets())
@pytest.mark.parametrize(("recipe", "env"), every_recipe("Pong", "walker-walk"))
def test_every_preset_fits_every_recipe_and_names_its_departures(recipe, env, preset):
    config = resolve(recipe, preset=preset, settings={"env.id": env})
    bookkeeping = {"log_every": config.log_every, "eval.every": config.eval.every}
    rebuilt = resolve(recipe, settings={"env.id": env} | bookkeeping | departures(config))
    assert bool(departures(config)) == (preset != "paper")
    assert schema.in_effect(rebuilt) | {"preset": preset} == schema.in_effect(config)
    assert schema.as_tree(from_file(dump(schema.as_tree(config)).encode())) == schema.as_tree(
        config
    )


@pytest.mark.parametrize("preset", presets())
def test_only_the_paper_preset_scores_without_the_noise(preset):
    config = resolve("spr", preset=preset, settings={"env.id": "Pong"})
    assert config.agent.eval_noise == (preset != "paper")


def test_the_scale_preset_keeps_the_replay_ratio():
    paper, scale = (
        resolve("psrl", preset=preset, settings={"env.id": "Pong"}) for preset in ("paper", "scale")
    )
    assert (paper.envs, paper.steps_per_round, paper.lag) == (1, 1, 0)
    assert (scale.envs, scale.steps_per_round, scale.lag) == (16, 16, 1)
    assert scale.agent == paper.agent.model_copy(update={"eval_noise": True})


def test_the_scale_preset_keeps_tempals_encoder_updates_per_step():
    paper, scale = (
        resolve("tempal", preset=name, settings={"env.id": "Pong"}) for name in ("paper", "scale")
    )
    for config in (paper, scale):
        assert config.round_size / config.tempal.updates_per_rollout == 1024


@pytest.mark.parametrize(("saved", "other"), [("Catch", "Pong"), ("Pong", "Catch")])
def test_saved_settings_move_to_another_environment_only_under_the_same_protocol(saved, other):
    config = resolve("der", preset="cpu", settings={"env.id": saved})
    from_file(dump(schema.as_tree(config)).encode())
    alike = {"Catch": "Recall", "Pong": "Breakout"}[saved]
    assert resolve("mine.yaml", settings={"env.id": alike}).env.id == alike
    with pytest.raises(ConfigError, match=f"{other} has another protocol"):
        resolve("mine.yaml", settings={"env.id": other})
    with pytest.raises(ConfigError, match="cannot undo the cpu preset"):
        resolve("mine.yaml", preset="paper")


def test_saved_settings_do_not_carry_one_tasks_action_repeat_to_another():
    from_file(dump(schema.as_tree(resolve("drq", settings={"env.id": "finger-spin"}))).encode())
    assert resolve("mine.yaml", settings={"env.id": "walker-walk"}).env.action_repeat == 2
    with pytest.raises(ConfigError, match=r"sets env\.action_repeat for finger-spin"):
        resolve("mine.yaml", settings={"env.id": "cheetah-run"})
