"""The parts of BBF, in BBF and in other agents."""

import pytest
import torch
from torch.testing import assert_close

import rl_repr
from pairings import Pairing
from rl_repr.networks.padded import Impala
from rl_repr.objectives.psrl.flow import latent_grids
from rl_repr.objectives.registry import BUILT_IN
from rl_repr.recipes.resolution import resolve
from rl_repr.recipes.schema import as_tree
from rl_repr.runs.checkpoint import load_newest
from rl_repr.settings.documents import dump

SMALL = {"env.frame_size": 26}


def test_the_target_network_plays_and_is_what_a_run_gives(train):
    settings = SMALL | {"replay.warmup_steps": 20}
    run = train("bbf", steps=24, eval_episodes=1, settings=settings)
    saved = load_newest(run.directory / "checkpoints")
    networks, name = saved.arrays("networks"), "head.advantage.output.bias"
    # Both began at 0, and the average has gone about 1% of the way.
    target, online = (abs(networks[f"{part}.{name}"]).sum() for part in ("policy", "online"))
    assert 0 < target < 0.03 * online
    assert (saved.policy_weights().arrays[name] == networks[f"policy.{name}"]).all()
    assert rl_repr.load_encoder(run.directory).latent_shape == (32, 4, 4)


@pytest.mark.parametrize("loss", ["c51", "huber"])
def test_an_averaged_target_keeps_the_online_networks_unit(loss):
    run = Pairing("bbf", SMALL | {"agent.loss": loss, "agent.target_rate": 1e-9})
    online, target = run.agent.networks
    run.agent.optimizer.step = lambda **_: None
    for reward in (1, 100):
        clips = run.clips(range(8))
        clips.rewards.fill_(reward)
        run.agent.update(clips, torch.ones(8))
    assert online.scale.unit > 10
    assert_close(target.state_dict(), online.state_dict())


def test_the_network_that_plays_keeps_the_statistics_of_the_vectors(train):
    settings = SMALL | {"replay.warmup_steps": 20}
    run = train("bbf", env="CatchByFeel", steps=24, eval_episodes=1, settings=settings)
    networks = load_newest(run.directory / "checkpoints").arrays("networks")
    assert networks["policy.normalizer.count"] == 4 * 8


@pytest.mark.parametrize("recipe", ["der", "sac", "drqv2", "ppo"])
def test_weight_decay_shrinks_matrices_and_kernels_by_the_rate_times_the_decay(recipe):
    settings = {"agent.learning_rate": 0.01, "agent.weight_decay": 10}
    agent = Pairing(recipe, settings).agent
    trained = {name: one for name, one in agent.named_parameters() if one.requires_grad}
    before = {name: one.detach().clone() for name, one in trained.items()}
    for one in trained.values():
        one.grad = torch.zeros_like(one)
    for optimizer in agent.optimizers().values():
        optimizer.step()
    assert_close(trained, {k: x * (0.9 if x.ndim > 1 else 1) for k, x in before.items()})


def test_sacs_target_can_sum_several_rewards():
    run = Pairing("sac", {"agent.n_step": 3, "agent.discount": 0.5, "agent.scale_rewards": False})
    agent, clips, seen = run.agent, run.clips([0, 18]), []  # the time limit comes after step 19
    agent.next_value = lambda view, _: seen.append(view.pixels) or torch.full((2,), 8.0)
    agent.critic.forward = lambda latent, *_: 0 * latent.flatten(1)[:, :2]
    agent.update_actor = lambda *_: {}
    clips.rewards.fill_(4)
    errors = agent.update(clips, torch.ones(2)).priorities
    assert errors.tolist() == [4 + 2 + 1 + 8 / 8, 4 + 2 + 8 / 4]
    assert_close(seen, [clips.bootstrap / 255])


@pytest.mark.parametrize("objective", BUILT_IN)
@pytest.mark.parametrize("recipe", ["bbf", "sr-spr", "drqv2"])
def test_every_objective_trains_with_the_new_agents(recipe, objective):
    settings = SMALL | {f"objectives.{objective}": {}, "encoder.fusion": "late"}
    run = Pairing(recipe, settings | {"env.frame_stack": 2})
    trained = run.agent.objectives[objective].named_parameters()
    own = {f"objectives.{objective}.{name}" for name, one in trained if one.requires_grad}
    assert own
    assert own <= run.moved_by_an_update()


@pytest.mark.parametrize("size", [84, 64, 50])
@pytest.mark.parametrize("convolutions", ["impala", "padded-nature"])
def test_psrl_knows_where_a_padded_networks_cells_lie(convolutions, size):
    """Each layer is made to average or pass on, so a ramp shows where a cell looks."""
    settings = {"env": "Pong", "encoder.convolutions": convolutions}
    encoder = resolve("psrl", settings=settings).encoder.build((1, 1, size, size))
    for weight in encoder.requires_grad_(False).parameters():
        weight.zero_()
    for name, layer in encoder.convolutions.named_modules():
        if isinstance(layer, torch.nn.Conv2d) and not name.endswith(("first", "second")):
            taps = slice(None) if layer.stride[0] > 1 else slice(1, 2)
            kernel = layer.weight[0, 0, taps, taps]
            kernel.fill_(1 / kernel.numel())
    ramp = torch.arange(size).float().expand(1, 1, size, size)
    # A maximum finds a window's last column on a rising ramp, and its first on a falling one.
    last, first = encoder.convolve(ramp), size - encoder.convolve(size - ramp)
    assert_close((first + last)[0, 0, 3, 2:-2] / 2, latent_grids(encoder)[1].centres()[2:-2])


@pytest.mark.parametrize("shape", [(24, 16), (21, 16), (5, 3)])
def test_impala_gives_the_same_with_and_without_a_gradient(shape):
    network, images = Impala(2, width=1, dropout=0), torch.rand(2, 2, *shape)
    with torch.no_grad():
        quick = network(images)
    assert_close(quick, network(images))


def test_an_encoder_is_not_given_another_range_of_pixels_than_it_learnt_from(train):
    experiment = {"env": "Reach", "steps": 4, "eval_episodes": 1}
    init = {"run": train("drqv2", **experiment).directory, "part": "encoder"}
    with pytest.raises(rl_repr.ConfigError, match=r"Set encoder\.zero_centred=true"):
        train("drq", **experiment, settings={"init": init})


def test_drqv2s_settings_for_an_easy_task_are_not_carried_to_a_harder_one(tmp_path):
    easy = resolve("drqv2", settings={"env": "cartpole-balance"})
    (file := tmp_path / "easy.yaml").write_text(dump(as_tree(easy)))
    with pytest.raises(rl_repr.ConfigError, match=r"sets agent\.noise for cartpole-balance"):
        resolve(file, settings={"env": "cheetah-run"})
