from itertools import count

import numpy as np
import pytest
from ale_py import ALEInterface, roms

from emulators import Brief
from rl_repr import ConfigError
from rl_repr.envs import make_env
from rl_repr.envs.atari import AtariEnv
from rl_repr.envs.group import EnvGroup
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.checkpoint import load_newest

NOOP, FIRE = 0, 1


def protocol(game, **changes):
    settings = {f"env.{name}": value for name, value in changes.items()}
    return resolve("der", settings={"env.id": game, **settings}).env


def frame_number(env):
    """Take a step behind the wrapper's back, to read the emulator's own clock."""
    return int(env.emulator.step(np.array([NOOP]))[-1]["episode_frame_number"][0])


@pytest.mark.parametrize("name", ["Pong", "pong", "ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_one_decision_is_four_frames_under_every_name(name):
    env = make_env(protocol(name))
    env.reset(seed=0)
    before = frame_number(env)
    env.step(NOOP)
    assert frame_number(env) - before == 2 * 4


def test_the_action_set_and_the_frames_follow_the_recipe():
    grey = make_env(protocol("Pong"))
    colour = make_env(protocol("Pong", full_action_space=True, grayscale=False, frame_size=64))
    assert (grey.spec.actions, grey.reset(0).shape) == (6, (1, 84, 84))
    assert (colour.spec.actions, colour.reset(0).shape) == (18, (3, 64, 64))


@pytest.mark.slow
def test_games_start_after_up_to_thirty_noops():
    def starts(env):
        return [(env.reset(seed), frame_number(env))[1] for seed in range(25)]

    (fixed,) = set(starts(make_env(protocol("Pong", noop_max=0))))
    noops = {start - fixed for start in starts(make_env(protocol("Pong")))}
    assert len(noops) > 10
    assert noops <= set(range(31))


@pytest.mark.parametrize(("sticky", "outcomes"), [({}, 1), ({"sticky_actions": 0.25}, 3)])
def test_actions_stick_only_when_asked_to(sticky, outcomes):
    def play(seed):
        env = make_env(protocol("Pong", noop_max=0, **sticky))
        env.reset(seed)
        return b"".join(env.step(2 + step % 2).frame.tobytes() for step in range(60))

    assert len({play(seed) for seed in range(3)}) == outcomes


def test_a_lost_life_ends_the_episode_but_not_the_game():
    group, steps = EnvGroup(protocol("Breakout"), [0]), []
    while not steps or steps[-1].game is None:
        steps.append(group.step(0, FIRE))
    assert sum(step.terminal for step in steps) == 5
    assert sum(step.age == 0 for step in steps) == 5
    assert sum(step.opening is not None for step in steps) == 1
    assert (steps[-1].game.steps, steps[-1].game.capped) == (len(steps), False)


def test_rewards_stay_raw():
    env = make_env(protocol("MsPacman"))
    env.reset(0)
    assert next(reward for _ in count() if (reward := env.step(NOOP).reward)) == 10


def test_a_game_that_never_starts_is_cut_at_the_cap_and_is_not_terminal():
    assert protocol("Breakout").max_episode_frames == 108_000
    group = EnvGroup(protocol("Breakout", max_episode_frames=4000, noop_max=0), [0])
    steps = [group.step(0, NOOP) for _ in range(1001)]
    assert [step.game for step in steps if step.game] == [(0, 1000, True, {})]
    assert not any(step.terminal for step in steps)


def beside_a_plain_emulator(game, **changes):
    """A game's last outcome at full size, and every screen that ALE's plain interface showed."""
    env, plain = AtariEnv(protocol(game, noop_max=0, **changes), (210, 160)), ALEInterface()
    plain.setFloat("repeat_action_probability", 0)
    plain.loadROM(roms.get_rom_path(game.lower()))
    plain.reset_game()
    env.reset(0)
    screens, rng = [], np.random.default_rng(0)
    while True:
        action = rng.integers(env.spec.actions)
        outcome = env.step(action)
        for _ in range(4):
            if not plain.game_over():
                plain.act(plain.getMinimalActionSet()[action])
                screens.append(plain.getScreenGrayscale())
        if outcome.terminated or outcome.truncated:
            return outcome, screens


@pytest.mark.parametrize("cap", [197, 199, 200])
def test_the_cap_shows_the_true_last_frame_after_whole_decisions(cap):
    outcome, screens = beside_a_plain_emulator("Pong", max_episode_frames=cap)
    assert (len(screens), outcome.capped, outcome.terminated) == (200, True, False)
    np.testing.assert_array_equal(outcome.frame[0], np.maximum(*screens[-2:]))


def test_the_frame_at_game_over_is_stale():
    outcome, screens = beside_a_plain_emulator("Breakout")
    unfinished = len(screens) % 4
    assert (outcome.terminated, outcome.truncated, unfinished) == (True, False, 1)
    np.testing.assert_array_equal(outcome.frame[0], np.maximum(*screens[-3:-1]))
    assert (outcome.frame[0] != np.maximum(*screens[-2:])).any()


@pytest.mark.parametrize("recipe", ["psrl", "spr", "tempal"])
def test_the_frame_at_game_over_changes_no_weight(train, monkeypatch, recipe):
    def weights(last):
        monkeypatch.setattr(Brief, "last", last)
        settings = {"env.frame_size": 44, "eval.episodes": 1}
        settings |= (
            {"steps": 256} if recipe == "tempal" else {"steps": 44, "replay.warmup_steps": 40}
        )
        run = train(recipe, env="emulators:Brief-v0", settings=settings)
        networks = load_newest(run.directory / "checkpoints").arrays("networks")
        return np.concatenate([networks[name].ravel() for name in sorted(networks)])

    # A discarded bootstrap's probabilities sum to 1 only within rounding. Adam steps by 1e-4.
    np.testing.assert_allclose(weights(0), weights(255), rtol=0, atol=1e-5)


def test_unplayable_names_are_refused():
    with pytest.raises(ConfigError, match="nearest is 'Breakout'"):
        protocol("Brekout")
    with pytest.raises(ConfigError, match="no single-player Warlords"):
        make_env(protocol("Warlords"))


# The games of Mnih et al. 2015, which TempAl's paper uses.
ATARI_49 = """
    Alien Amidar Assault Asterix Asteroids Atlantis BankHeist BattleZone BeamRider Bowling Boxing
    Breakout Centipede ChopperCommand CrazyClimber DemonAttack DoubleDunk Enduro FishingDerby
    Freeway Frostbite Gopher Gravitar Hero IceHockey Jamesbond Kangaroo Krull KungFuMaster
    MontezumaRevenge MsPacman NameThisGame Pong PrivateEye Qbert Riverraid RoadRunner Robotank
    Seaquest SpaceInvaders StarGunner Tennis TimePilot Tutankham UpNDown Venture VideoPinball
    WizardOfWor Zaxxon
"""


@pytest.mark.slow
def test_all_49_games_play_under_ppos_protocol():
    assert len(set(ATARI_49.split())) == 49
    for game in ATARI_49.split():
        env = make_env(resolve("ppo", settings={"env.id": game}).env)
        env.reset(seed=0)
        frames = {env.step(step % env.spec.actions).frame.tobytes() for step in range(100)}
        env.close()
        assert len(frames) > 1, game


@pytest.mark.parametrize(("recipe", "served"), [("ppo", True), ("der", False)])
def test_only_ppos_protocol_serves_the_first_ball(recipe, served):
    env = make_env(resolve(recipe, settings={"env.id": "Breakout"}).env)
    env.reset(seed=0)
    assert any(env.step(NOOP).life_lost for _ in range(200)) == served


@pytest.mark.slow
def test_the_noops_come_before_fire_so_that_all_four_serves_occur():
    env = make_env(resolve("ppo", settings={"env.id": "Breakout"}).env)

    def quarter_reached(seed):
        env.reset(seed)
        trail = np.max([env.step(NOOP).frame[0] for _ in range(30)], axis=0)
        _, columns = trail[66:70, 5:79].nonzero()  # just above the paddle, between the walls
        return int(columns.mean()) // 19

    assert {quarter_reached(seed) for seed in range(20)} == {0, 1, 2, 3}


@pytest.mark.slow
def test_games_that_step_together_play_as_they_do_alone():
    config = resolve("ppo", settings={"env.id": "Breakout"}).env
    together, alone = (EnvGroup(config, seeds=[1, 2, 3]) for _ in range(2))
    rng, games = np.random.default_rng(0), 0
    for _ in range(600):
        rows = np.flatnonzero(rng.random(3) < 0.8)
        actions = rng.integers(4, size=len(rows))
        steps = together.step_together(rows, actions)
        np.testing.assert_equal(steps, list(map(alone.step, rows, actions)))
        games += sum(step.game is not None for step in steps)
    assert games > 0
