"""Opening what an earlier release stored."""

from typing import Any


def with_later_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's settings by dotted key, plus what it did in place of each that came after it."""
    # Only settings in effect are stored, so each is added only beside one that shows it to be.
    earlier = {
        "encoder.whole_image": "encoder.convolutions" in stored,
        "tempal.whole_image": "tempal.embedding_size" in stored,
        "agent.scale_rewards": "agent.kind" in stored and "agent.value_min" not in stored,
        "agent.eval_noise": bool(stored.get("agent.noisy_sigma")),
    }
    return stored | {
        key: False for key, applies in earlier.items() if applies and key not in stored
    }
