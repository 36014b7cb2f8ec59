"""Rejects the RLlib settings that our models cannot work with."""

from typing import Any

from rl_repr.errors import ConfigError

# These are the only private names of RLlib's that we read, since it offers no other way to see
# whether they are set. A test fails if one is renamed.
# are set. A test fails if one moves.
PRIVATE = {
    "_rl_module_spec": "rl_module_spec",
    "_env_to_module_connector": "env_to_module_connector",
    "_learner_connector": "learner_connector",
    "_learner_class": "learner_class",
}


def check_one_step(config: Any) -> None:
    if (n_step := getattr(config, "n_step", 1)) != 1:
        raise ConfigError(
            f"PSRL needs the very next frame, but with n_step={n_step} RLlib's replay buffer gives "
            "a later one. Set n_step=1."
        )


def check_settings(config: Any, method: str, algorithm: str) -> None:
    check_one_step(config)
    current = config.enable_rl_module_and_learner
    model = config.model_config if current else config.model
    own = [name for private, name in PRIVATE.items() if getattr(config, private) is not None]
    own = [name for name in own if name != "learner_class" or algorithm == "SAC"]
    own += ["custom_model"] * bool(config.model.get("custom_model"))
    reasons = {
        "Our networks are written in torch": config.framework_str != "torch",
        f"The config already has its own {', '.join(own)}, which ours would replace": own,
        f"On the old API stack our models serve PPO alone. For {algorithm} use the current one": (
            not current and algorithm != "PPO"
        ),
        "Our models serve one agent, and this config is multi-agent": config.is_multi_agent,
        "Our models are not recurrent. Turn use_lstm and use_attention off": (
            model.get("use_lstm") or model.get("use_attention")
        ),
        "The auxiliary loss runs outside the pass that DDP watches. Set num_learners to 0 or 1": (
            current and config.num_learners > 1
        ),
        "Our critic always has twin Q networks. Set twin_q=True": not getattr(
            config, "twin_q", True
        ),
        "Our SAC acts in [−1, 1]. Set normalize_actions=True": (
            algorithm == "SAC" and not config.normalize_actions
        ),
        "TempAl's history is kept on the CPU while acting. Set num_gpus_per_env_runner=0": (
            method == "tempal" and current and config.num_gpus_per_env_runner
        ),
    }
    for reason, holds in reasons.items():
        if holds:
            raise ConfigError(f"{reason}.")
