"""The paper presets, against the papers' and their authors' code's settings."""

import pytest

from rl_repr.recipes import library, schema
from rl_repr.recipes.resolution import resolve

_ = ...  # a setting that has no effect, or an objective that is off

RAINBOW = {
    "recipe": ("der", "otrainbow", "drq", "curl", "spr", "psrl", "rainbow"),
    "encoder.convolutions": ("small", "nature", "nature", "small", "nature", "nature", "nature"),
    "encoder.fusion": ("early", "early", "early", "early", "early", "late", "early"),
    "encoder.rescale": (False, False, False, False, True, _, False),
    "augmentation.shift": (0, 0, 4, 0, 4, 4, 0),
    "augmentation.intensity": (0, 0, 0.05, 0, 0.05, 0.05, 0),
    "agent.hidden_size": (256, 512, 512, 256, 256, 256, 512),
    "agent.loss": ("c51", "c51", "huber", "c51", "c51", "c51", "c51"),
    "agent.atoms": (51, 51, _, 51, 51, 51, 51),
    "agent.value_min": (-10, -10, _, -10, -10, -10, -10),
    "agent.value_max": (10, 10, _, 10, 10, 10, 10),
    "agent.scale_rewards": (_, _, False, _, _, _, _),
    "agent.eval_noise": (False, _, _, False, False, False, False),
    "agent.dueling": (True, False, True, True, True, True, True),
    "agent.double_q": (True, False, True, True, True, True, True),
    "agent.noisy_sigma": (0.1, 0, 0, 0.1, 0.5, 0.5, 0.5),
    "agent.epsilon_start": (0, 1, 1, 0, 1, 1, 0),
    "agent.epsilon_end": (0, 0.01, 0.1, 0, 0, 0, 0),
    "agent.epsilon_decay_steps": (0, 50_000, 5000, 0, 0, 0, 0),
    "agent.eval_epsilon": (0.001, 0.001, 0.05, 0.001, 0.001, 0.001, 0.001),
    "agent.n_step": (20, 3, 10, 20, 10, 10, 3),
    "agent.updates_per_step": (1, 8, 1, 1, 2, 2, 0.25),
    "agent.target_period": (2000, 500 * 8, 1, 2000, 1, 1, 8000 / 4),  # steps × updates per step
    "agent.learning_rate": (1e-4, 6.25e-5, 1e-4, 1e-4, 1e-4, 1e-4, 6.25e-5),
    "agent.max_gradient_norm": (10, None, None, 10, 10, 10, None),
    "agent.encoder_gradient_scale": (1, 1, 1, 1, pytest.approx(2**-0.5), 1, 1),
    "agent.priority": ("cross_entropy", "cross_entropy", _, "total", "kl", "kl", "cross_entropy"),
    "replay.capacity": (10**5,) * 6 + (10**6,),
    "replay.warmup_steps": (1600, 20_000, 1600, 1600, 2000, 2000, 20_000),
    "replay.priority_exponent": (0.5, 0.5, 0, 0.5, 0.5, 0.5, 0.5),
    "replay.beta_start": (0.4, 0.5, _, 0.4, 0.4, 0.4, 0.4),
    "replay.beta_end": (1, 0.5, _, 1, 1, 1, 1),
    "objectives.curl.weight": (_, _, _, 1, _, _, _),
    "objectives.curl.form": (_, _, _, "atari", _, _, _),
    "objectives.curl.target_rate": (_, _, _, 0.001, _, _, _),
    "objectives.curl.learning_rate": (_, _, _, None, _, _, _),
    "objectives.spr.weight": (_, _, _, _, 5, _, _),
    "objectives.spr.steps": (_, _, _, _, 5, _, _),
    "objectives.psrl.similarity_weight": (_, _, _, _, _, 5, _),
    "env.id": "Seaquest",
    "env.fire_on_reset": False,
    "env.max_episode_frames": 108_000,
    "steps": 100_000,
    "envs": 1,
    "steps_per_round": 1,
    "agent.batch_size": 32,
    "agent.adam_epsilon": 1.5e-4,
}

PPO = {
    "recipe": ("ppo", "tempal"),
    "tempal.history_length": (_, 16),
    "tempal.whole_image": (_, False),
    "tempal.pairs": (_, 2048),
    "tempal.window": (_, 4),
    "tempal.shift": (_, 4),
    "tempal.temperature": (_, 0.1),
    "tempal.learning_rate": (_, 2e-4),
    "tempal.rollouts": (_, 5),
    "tempal.pretraining_updates": (_, 2500),
    "env.id": "Breakout",
    "env.fire_on_reset": True,
    "env.max_episode_frames": 4 * 108_000,
    "steps": 10**7,
    "envs": 8,
    "steps_per_round": 128,
    "agent.epochs": 3,
    "agent.scale_rewards": False,
    "agent.batch_size": 256,
    "agent.learning_rate": 2e-4,
    "agent.adam_epsilon": 1e-8,
    "agent.gae_lambda": 0.95,
    "agent.ratio_clip": 0.1,
    "agent.entropy_weight": 0.01,
    "agent.value_weight": 0.5,
    "agent.max_gradient_norm": None,
    "agent.hidden_size": 512,
}

ATARI = {"env.action_repeat": 4, "env.frame_stack": 4, "env.frame_size": 84, "env.padding": "black"}
ATARI |= {"agent.reward_clip": 1, "eval.episodes": 100, "encoder.whole_image": False}

SAC = {
    "recipe": ("sac-state", "sac", "sac-ae", "curl", "rad", "drq", "psrl", "spr"),
    "env.observation": ("state",) + ("pixels",) * 7,
    "env.frame_stack": (1, 3, 3, 3, 3, 3, 3, 3),
    "env.frame_size": (_, 84, 84, 84, 84, 84, 84, 84),
    "env.action_repeat": (1, 8, 8, 8, 8, 8, 8, 8),
    "env.render_quality": (_,) + ("stock",) * 7,
    "env.camera": (_, 0, 0, 0, 0, 0, 0, 0),
    "steps": (500_000,) + (62_500,) * 7,
    "encoder.convolutions": (_,) + ("control",) * 7,
    "encoder.whole_image": (_,) + (False,) * 7,
    "encoder.fusion": (_, "early", "early", "early", "early", "early", "late", "early"),
    "augmentation.crop": (_, 0, 0, 100 - 84, 100 - 84, 0, 0, 0),
    "augmentation.shift": (_, 0, 0, 0, 0, 4, 0, 4),
    "augmentation.translate": (_, 0, 0, 0, 0, 0, 0, 0),
    "augmentation.intensity": (_, 0, 0, 0, 0, 0, 0, 0),
    "agent.views": (_, 1, 1, 1, 1, 2, 1, 1),
    "agent.batch_size": (1024, 128, 128, 512, 512, 512, 512, 512),
    "agent.learning_rate": (1e-4, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3),
    "agent.temperature_learning_rate": (1e-4, 1e-4, 1e-4, 1e-4, 1e-4, 1e-3, 1e-4, 1e-4),
    "agent.temperature_beta1": (0.9, 0.5, 0.5, 0.5, 0.5, 0.9, 0.5, 0.5),
    "agent.q_target_rate": (0.005, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01),
    "agent.encoder_target_rate": (_, 0.05, 0.05, 0.05, 0.05, 0.01, 0.05, 0.05),
    "agent.actor_period": (1, 2, 2, 2, 2, 2, 2, 2),
    "agent.log_std_min": (-5, -10, -10, -10, -10, -10, -10, -10),
    "agent.feature_size": (_, 50, 50, 50, 50, 50, 50, 50),
    "agent.feature_tanh": (_, True, True, False, False, True, False, False),
    "agent.centre_taps": (_, True, True, True, True, False, True, True),
    "replay.warmup_steps": (5000, 1000, 1000, 1000, 1000, 1000, 1000, 1000),
    "replay.capacity": (10**6,) * 3 + (10**5,) * 5,
    "objectives.autoencoder.learning_rate": (_, _, 1e-3, _, _, _, _, _),
    "objectives.autoencoder.bits": (_, _, 5, _, _, _, _, _),
    "objectives.autoencoder.feature_penalty": (_, _, 1e-6, _, _, _, _, _),
    "objectives.autoencoder.weight_decay": (_, _, 1e-7, _, _, _, _, _),
    "objectives.curl.learning_rate": (_, _, _, 1e-3, _, _, _, _),
    "objectives.curl.form": (_, _, _, "control", _, _, _, _),
    "objectives.psrl.similarity_weight": (_, _, _, _, _, _, 5, _),
    "objectives.spr.weight": (_, _, _, _, _, _, _, 5),
    "env.id": "cartpole-swingup",
    "env.padding": "repeat",
    "env.max_episode_frames": 1000,
    "envs": 1,
    "steps_per_round": 1,
    "agent.updates_per_step": 1,
    "agent.hidden_size": 1024,
    "agent.initial_temperature": 0.1,
    "agent.target_period": 2,
    "agent.log_std_max": 2,
    "agent.scale_rewards": False,
    "replay.priority_exponent": 0,
    "eval.episodes": 10,
}


def columns(table):
    """Each recipe's settings. A row that is not a tuple holds for all."""
    return [
        {key: row[index] if isinstance(row, tuple) else row for key, row in table.items()}
        for index in range(len(table["recipe"]))
    ]


def on_task(recipe, env_id, settings):
    return {"recipe": recipe, "env.id": env_id} | settings


DQN = {
    "recipe": "dqn",
    "env.id": "Pong",
    "steps": 10**7,
    "agent.loss": "huber",
    "agent.dueling": False,
    "agent.double_q": False,
    "agent.n_step": 1,
    "agent.learning_rate": 1e-4,
    "agent.updates_per_step": 1 / 4,
    "agent.target_period": 1000 / 4,
    "agent.epsilon_end": 0.01,
    "replay.capacity": 100_000,
    "replay.warmup_steps": 100_000,
    "replay.priority_exponent": 0,
}

N_STEP = "exponential 10 to 3 over 10000 updates after each reset"
DISCOUNT = "asymptotic 0.97 to 0.997 over 10000 updates after each reset"
BBF = {
    "recipe": ("bbf", "bbf-psrl", "sr-spr"),
    "encoder.convolutions": ("impala", "impala", "padded-nature"),
    "encoder.impala_width": (4, 4, _),
    "encoder.fusion": ("early", "late", "early"),
    "agent.hidden_size": (2048, 2048, 512),
    "agent.updates_per_step": (2, 2, 8),
    "agent.n_step": (N_STEP, N_STEP, 10),
    "agent.discount": (DISCOUNT, DISCOUNT, 0.99),
    "agent.weight_decay": (0.1, 0.1, 0),
    "resets.kept": (0.5, 0.5, 0.8),
    "objectives.spr.weight": (5, _, 5),
    "objectives.spr.steps": (5, _, 5),
    "objectives.psrl.terms": (_, "C+T+P", _),
    "env.id": "Seaquest",
    "env.noop_max": 4 * 29 + 1,
    "env.fire_on_reset": False,
    "env.max_episode_frames": 4 * 27_000,
    "steps": 100_000,
    "envs": 1,
    "resets.every": 40_000,
    "encoder.whole_image": _,
    "augmentation.shift": 4,
    "augmentation.intensity": 0.05,
    "agent.batch_size": 32,
    "agent.learning_rate": 1e-4,
    "agent.adam_epsilon": 1.5e-4,
    "agent.max_gradient_norm": None,
    "agent.noisy_sigma": 0,
    "agent.target_rate": 0.005,
    "agent.target_period": 1,
    "agent.act_with_target": True,
    "agent.initialisation": "xavier",
    "agent.epsilon_start": 1,
    "agent.epsilon_end": 0,
    "agent.epsilon_decay_steps": 2001,
    "agent.eval_epsilon": 0.001,
    "replay.capacity": 200_000,
    "replay.warmup_steps": 2000,
    "replay.priority_exponent": 0,
}

DRQV2 = {
    "env.id": ("cartpole-swingup", "walker-walk", "walker-run", "quadruped-run", "humanoid-run"),
    "recipe": ("drqv2",) * 5,
    "steps": tuple(frames // 2 for frames in (1_100_000,) * 2 + (3_100_000,) * 2 + (30_100_000,)),
    "agent.noise": tuple(f"linear 1.0 to 0.1 over {n}00000 steps" for n in (1, 1, 5, 5, 20)),
    "agent.batch_size": (256, 512, 512, 256, 256),
    "agent.n_step": (3, 1, 1, 3, 3),
    "agent.learning_rate": (1e-4, 1e-4, 1e-4, 1e-4, 8e-5),
    "agent.feature_size": (50, 50, 50, 50, 100),
    "replay.capacity": (10**6, 10**6, 10**6, 10**5, 10**6),
    "env.camera": (0, 0, 0, 2, 0),
    "env.action_repeat": 2,
    "env.frame_stack": 3,
    "env.padding": "repeat",
    "encoder.whole_image": False,
    "augmentation.shift": 4,
    "agent.hidden_size": 1024,
    "agent.updates_per_step": 0.5,
    "agent.target_rate": 0.01,
    "agent.noise_clip": 0.3,
    "agent.scale_rewards": False,
    "replay.warmup_steps": 2000,
    "replay.priority_exponent": 0,
    "eval.every": 10_000 / 2,
    "eval.episodes": 10,
}

GAUSSIAN = {
    "recipe": ("dreamer", "dreamer", "planet", "planet", "planet"),
    "env.id": ("finger-spin", "cartpole-swingup", "walker-walk", "cheetah-run", "cartpole-swingup"),
    "env.action_repeat": (2, 2, 2, 4, 8),
    "steps_per_round": (500, 500, 500, 250, 125),  # one episode
    "agent.updates_per_step": (100 / 500,) * 3 + (100 / 250, 100 / 125),
    "replay.warmup_steps": (2500, 2500, 2500, 1250, 625),  # five episodes
    "agent.hidden_size": (400, 400, 300, 300, 300),
    "agent.learning_rate": (6e-4, 6e-4, 1e-3, 1e-3, 1e-3),
    "agent.adam_epsilon": (1e-7, 1e-7, 1e-4, 1e-4, 1e-4),
    "agent.max_gradient_norm": (100, 100, 1000, 1000, 1000),
    "agent.reward_weight": (1, 1, 10, 10, 10),
    "agent.discount": (0.99, 0.99, 1, 1, 1),
    "agent.imagination_steps": (15, 15, _, _, _),
    "agent.actor_learning_rate": (8e-5, 8e-5, _, _, _),
    "agent.planning_steps": (_, _, 12, 12, 12),
    "agent.iterations": (_, _, 10, 10, 10),
    "agent.candidates": (_, _, 1000, 1000, 1000),
    "agent.elites": (_, _, 100, 100, 100),
    "agent.batch_size": 50,
    "agent.sequence_length": 50,
    "agent.recurrent_size": 200,
    "agent.latents": 30,
    "agent.free_nats": 3,
    "agent.action_noise": 0.3,
    "agent.predicts_ends": False,
    "agent.scale_rewards": False,
    "env.frame_size": 64,
    "encoder.whole_image": False,
}
DREAMERV3 = {
    "recipe": ("dreamerv3", "dreamerv3"),
    "env.id": ("Pong", "cartpole-swingup"),
    "steps": (100_000, 500_000),
    "envs": (1, 16),
    "env.action_repeat": (4, 2),
    "env.life_loss_terminal": (False, _),
    "agent.size": ("200M", "12M"),
    "agent.updates_per_step": (256 / 1024, 512 / 1024),
    "env.frame_size": 64,
    "env.grayscale": False,
    "agent.reward_clip": _,
    "agent.scale_rewards": False,
    "agent.batch_size": 16,
    "agent.sequence_length": 64,
    "agent.learning_rate": 4e-5,
    "agent.discount": 1 - 1 / 333,
    "agent.entropy_weight": 3e-4,
    "replay.capacity": 5_000_000,
}
SIMPLE = {
    "recipe": "simple",
    "env.id": "Pong",
    "env.frame_size": 105,
    "env.keep_aspect": True,
    "env.grayscale": False,
    "env.noop_max": 8,
    "env.life_loss_terminal": False,
    "agent.cycle_steps": 6400,
    "agent.model_updates": 15_000,
    "agent.simulations": 1000,
    "agent.reward_signs": True,
    "agent.predicts_ends": False,
    "agent.learning_rate": 1e-4,
    "agent.ratio_clip": 0.1,
    "agent.value_weight": 1,
    "agent.eval_temperature": 0.5,
}

CASES = columns(RAINBOW | ATARI) + columns(PPO | ATARI) + columns(SAC) + [DQN | ATARI]
CASES += columns(ATARI | BBF) + columns(DRQV2) + columns(GAUSSIAN) + columns(DREAMERV3) + [SIMPLE]
for task, repeat, rate, crop, translate in [
    ("finger-spin", 2, 1e-3, 0, 4),
    ("walker-walk", 2, 1e-3, 16, 0),
    ("reacher-easy", 4, 1e-3, 0, 0),
    ("ball_in_cup-catch", 4, 1e-3, 16, 0),
    ("cheetah-run", 4, 2e-4, 0, 4),
]:
    shared = {"env.action_repeat": repeat, "agent.learning_rate": rate}
    own = {"augmentation.crop": crop, "augmentation.translate": translate}
    CASES += [on_task(recipe, task, shared) for recipe in ("curl", "rad", "spr")]
    CASES += [on_task("psrl", task, shared | own)]
    CASES += [on_task("drq", task, shared | {"agent.learning_rate": 1e-3})]
    CASES += [on_task("sac-state", task, {"env.action_repeat": 1, "agent.learning_rate": 1e-4})]
for game in ("Pong", "Boxing", "PrivateEye", "Freeway"):
    CASES += [on_task("curl", game, {"objectives.curl.weight": 0.01})]


@pytest.mark.parametrize("expected", CASES, ids=lambda case: f"{case['recipe']} {case['env.id']}")
def test_the_paper_preset_has_the_papers_settings(expected):
    config = resolve(expected["recipe"], settings={"env.id": expected["env.id"]})
    found, expected = schema.in_effect(config), {"lag": 0, "agent.discount": 0.99} | expected
    assert {key: found.get(key, _) for key in expected} == expected


def test_the_tables_cover_every_recipe():
    assert {case["recipe"] for case in CASES} == set(library.recipes())
