"""Lets Gymnasium's MuJoCo tasks render without a display, and several in one process."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

from rl_repr.envs.rendering import choose_backend


def headless_backend() -> AbstractContextManager[object]:
    """Without a display, Gymnasium would try GLFW, which aborts the process."""
    loaded = "gymnasium.envs.mujoco.mujoco_rendering" in sys.modules
    if not loaded or sys.platform != "linux" or {"DISPLAY", "MUJOCO_GL"} & os.environ.keys():
        return nullcontext()
    return patch.dict(os.environ, _headless_variables())


def mujoco_renderers(env: object) -> list[Any]:
    """Find the task's renderer. A maze keeps it in an environment inside it."""
    parts = (env, *vars(env).values())
    return [part.mujoco_renderer for part in parts if hasattr(part, "mujoco_renderer")]


def take_contexts(renderers: list[Any]) -> None:
    """Gymnasium draws in whichever OpenGL context was made last, which may be another task's."""
    for renderer in renderers:
        if renderer.viewer is not None:
            renderer.viewer.make_context_current()


@cache
def _headless_variables() -> dict[str, str]:
    variables, problem = choose_backend()
    return {"MUJOCO_GL": "egl"} if problem else variables  # EGL's own error then names the cause
