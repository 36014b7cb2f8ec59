"""`make run`, and its toy."""

import runpy
from pathlib import Path
from statistics import fmean

import rl_cluster
from rl_repr.envs.toy import Track

EXAMPLE = Path(__file__).parents[2] / "examples/first_run.py"


def test_following_the_ball_by_sight_scores_about_90():
    env, scores = Track(), []
    for seed in range(20):
        image, rewards = env.reset(seed=seed)[0], []
        for _ in range(Track.STEPS):
            gap = (image == 255).nonzero()[1].mean() - (image == 170).nonzero()[1].mean()
            image, reward, _, truncated, _ = env.step(0 if abs(gap) < 1 else 1 + int(gap > 0))
            rewards.append(reward)
        assert truncated
        scores.append(sum(rewards))
    assert 80 < fmean(scores) < 95


def test_it_ends_with_both_scores_a_video_the_flow_and_the_command_for_atari(monkeypatch, capsys):
    train, short = rl_cluster.train, {"steps": 640, "inline": True, "threads": 1, "quiet": True}
    monkeypatch.setattr(rl_cluster, "train", lambda recipe: train(recipe, **short))
    run = runpy.run_path(EXAMPLE)["main"]()
    *_, blind, video, flow, atari = capsys.readouterr().out.splitlines()
    assert (run.summary["recipe"], run.summary["updates"]) == ("psrl", 10)
    assert 30 < float(blind.split()[3].rstrip(",")) < 50
    assert all(Path(line.split()[-1]).stat().st_size > 1000 for line in (video, flow))
    assert "rl-repr train psrl --env KungFuMaster" in atari
