"""Files, numbers and names as people type them."""

from pathlib import Path

import pytest

from rl_cluster.api.check import checked_spec
from rl_cluster.sweeps.grid import jobs, read_grid
from rl_repr import ConfigError
from rl_repr.agents.registry import AGENTS
from rl_repr.recipes import schema
from rl_repr.recipes.limits import check_image_size, check_limits
from rl_repr.recipes.resolution import resolve
from rl_repr.settings.documents import parse, parse_overrides
from rl_repr.settings.spelling import whole_number

FILE = "recipe: der\nenv: Catch\nsteps: 20000\nagent:\n  n_step: 3\n  loss: huber\n"


def from_file(text, encoding="utf-8"):
    Path("mine.yaml").write_bytes(text.encode(encoding))
    return resolve("mine.yaml")


def from_arguments(arguments, recipe="der"):
    return resolve(recipe, settings={"env.id": "Catch"} | parse_overrides(arguments.split()))


def planned(text):
    Path("study.yaml").write_text(text)
    return jobs(read_grid("study.yaml", {}, {})[1])


@pytest.mark.parametrize(
    "text",
    [
        FILE + "---\n",
        FILE + "...\n",
        "---\n" + FILE + "...\n---\n# nothing more\n",
        FILE.replace(": ", ":\t"),
        FILE.replace("\n", "\t\r\n"),
        FILE.replace("\n", "\t# why\n\t\n\t# so\n"),
        FILE.replace("20000", "20k"),
        FILE.replace("der\n", "DER\npreset: Paper\n").replace("huber", "Huber"),
    ],
)
def test_a_file_that_means_the_same_gives_the_same_settings(text):
    assert from_file(text) == from_arguments("steps=20000 agent.n_step=3 agent.loss=huber")


def test_tabs_in_quoted_and_block_text_stay():
    text = "a:\t'x\ty'\t\nb:\n  -\t\"é\t\"\nc: |\t\n  x\t\n  \ty\nd: [1,\n\t2]\n"
    expected = {"a": "x\ty", "b": ["é\t"], "c": "x\t\n\ty\n", "d": [1, 2]}
    assert parse(text, "It") == parse(text.encode("utf-16"), "It") == expected


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        (FILE + "# Zoë's\n", "cp1252", "line 7 has 0xeb, a byte of another encoding.*as UTF-8"),
        ("# ééééééééé\n\n\x1a" + FILE, "utf-8", "line 3 has 0x1a, a control character"),
        (FILE.replace("  ", "\t"), "utf-8", "line 5: it is indented with a tab"),
        (FILE.replace("  loss", "  \tloss"), "utf-8", "line 6: it is indented with a tab"),
        (FILE.replace("env: ", "env:\u00a0"), "utf-8", "line 2: it has a no-break space"),
        (FILE + "---\nseed: 3\n", "utf-8", "holds 2 YAML documents"),
        (FILE + "seed: 0-1\n", "utf-8", "seed cannot be '0-1'"),
        (FILE.replace("20000", "20,000"), "utf-8", "steps cannot be '20,000'.*20_000"),
        (FILE.replace("Catch", "[Catch, Pong]"), "utf-8", "a run has one environment"),
        (FILE.replace("recipe", "recipes"), "utf-8", "Give it to `rl-repr sweep`"),
    ],
)
def test_a_message_names_the_cause(text, encoding, cause):
    with pytest.raises(ConfigError, match=cause):
        from_file(text, encoding)


def test_counts_are_exact():
    typed = ["100k", "100K", "1M", "1.5k", "1.001k", "2 m", "1e5", 1e5, "1_000", "007", "-3"]
    meant = [100_000, 100_000, 10**6, 1500, 1001, 2 * 10**6, 10**5, 10**5, 1000, 7, -3]
    assert list(map(whole_number, typed)) == meant
    for text in ["1.0005k", "k", "1kk", "1e999999999", "nan", float("inf"), True, "1,5k", ""]:
        with pytest.raises(ValueError, match="whole number"):
            whole_number(text)
    with pytest.raises(ConfigError, match="learning_rate"):  # where m might be milli
        from_arguments("agent.learning_rate=1m")


def test_names_are_taken_in_any_case_and_stored_in_one():
    typed = "augmentation=Shift precision=FP32 objectives.psrl.terms=c+t learner.compile=Auto"
    usual = typed.lower().replace("c+t", "C+T")
    assert from_arguments(typed, "PSRL") == from_arguments(usual, "psrl")
    assert resolve("SAC_state", settings={"env.id": "Reach"}, preset="CPU").recipe == "sac-state"
    assert read_grid("PSRL-Table1", {"preset": "CPU"}, {})[0] == "psrl-table1-cpu"


def test_flags_take_counts_too(cli):
    result = cli("sweep", "DER", "--env", "catch", "--steps", "2000000M", "--dry-run")
    assert (result.returncode, "steps cannot be 2000000000000:" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("recipe", "argument", "cause"),
    [
        ("der", "steps=1e18", "the limit is 1,000,000,000,000"),
        ("der", "eval.episodes=100001", "the limit is 100,000"),
        ("der", "env.frame_size=257", "256"),
        ("der", "agent.updates_per_step=1e9", "the limit is 1,000"),
        ("der", "agent.value_min=-1e39", "the limit is 1e.30"),
        ("tempal", "tempal.pretraining_updates=1e12", "the limit is 10,000,000"),
    ],
)
def test_a_number_past_its_limit_is_refused(recipe, argument, cause):
    with pytest.raises(ConfigError, match=f"{argument.partition('=')[0]} cannot be .*{cause}"):
        from_arguments(argument, recipe)


def test_every_number_has_a_limit_and_a_limit_itself_is_allowed():
    assert from_arguments("steps=1e12 eval.episodes=100k").eval.episodes == 100_000
    for key in {key for kind in AGENTS for key in schema.Schema({}).fields_of(kind)}:
        for huge in (10**40, -1e39):
            with pytest.raises(ConfigError, match="the limit is"):
                check_limits({key: huge})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("recipe: [der, drq]\nenv: Catch", "key recipe; the nearest is recipes"),
        ("recipe: der\nenv: [Catch, Pong]", "key recipe; the nearest is recipes"),
        ("recipe: der\nenv: atari100k", "key recipe; the nearest is recipes"),
        ("recipe: der\nenv: Catch\nseeds: 3", "key recipe; the nearest is recipes"),
        ("recipes: der\nenvs: [Catch]", "key envs; the nearest is env"),
        ("recipes: der\ngames: [Pong]", "key games.*keys are about, recipes, methods, env, data"),
        ("recipes: der\nenv: Catch\nsteps: [1k, 2k]", "steps cannot be a list"),
        ("recipes: der\nenv: Catch\nseeds: [3-1]", r"seeds cannot be \['3-1'\]: give a count"),
        ("recipes: der\nenv: Catch\nseeds: [true]", "give a count"),
    ],
)
def test_a_sweep_files_message_names_the_cause(text, cause):
    with pytest.raises(ConfigError, match=cause):
        planned(text)


@pytest.mark.parametrize(
    ("text", "seeds"), [("[0-1]", [0, 1]), ("5, 1-2", [5, 1, 2]), ("[3, 3.0, '3', 2-3]", [3, 2])]
)
def test_a_list_of_seeds_may_hold_ranges(text, seeds):
    work = planned(f"recipes: der\nenv: Catch\nseeds: {text}")
    assert [job.config.seed for job in work] == seeds


def test_values_that_give_one_run_plan_it_once_under_its_usual_name():
    (job,) = planned(
        "recipes: [DER, der]\nenv: [pong, ALE/Pong-v5]\nsteps: 1.5k\nsettings:\n"
        "  agent.n_step: [3, 3.0]\n  replay.capacity: [100k, 100000]\n  precision: [FP32, fp32]\n"
    )
    assert job.name == "der,agent.n_step=3,precision=fp32,replay.capacity=100000/Pong/seed0"
    assert job.config.steps == 1500


@pytest.mark.parametrize("flag", ["--patience", "--wait"])
def test_seconds_have_a_limit(cli, flag):
    result = cli("sweep", "der", "--env", "Catch", "--dry-run", flag, "1e300")
    assert (result.returncode, f"{flag} cannot be 1e+300" in result.stderr) == (2, True)


def test_an_image_past_the_limit_starts_no_run_but_ends_none(monkeypatch):
    check_image_size("mine:Wide-v0", (4096, 4096, 3))
    with pytest.raises(ConfigError, match=r"shape \(4097, 4096, 3\), and the limit is 50,331,648"):
        check_image_size("mine:Wide-v0", (4097, 4096, 3))
    monkeypatch.setattr("rl_repr.recipes.limits._MOST_IN_AN_IMAGE", 10)
    config = resolve("der", settings={"env.id": "rl_repr.envs.toy:Catch-v0"})
    with pytest.raises(ConfigError, match="Render them smaller"):
        checked_spec(config)
    assert checked_spec(config, resumed=True).frame_shape[1:] == (84, 84)
