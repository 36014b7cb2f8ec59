"""Choosing MuJoCo's OpenGL backend, which it fixes for good when it is first imported.

Run as a script, this file tries the backend that MUJOCO_GL names.
"""

import importlib
import os
import subprocess
import sys
from functools import cache
from typing import Any
from unittest.mock import patch

# What a user may set to choose for themselves.
VARIABLES = ("MUJOCO_GL", "MUJOCO_EGL_DEVICE_ID", "PYOPENGL_PLATFORM")

_LIBRARIES = {
    "egl": "libEGL with a driver (on Debian and Ubuntu: apt install libegl1 libgl1-mesa-dri)",
    "osmesa": "libOSMesa (on Debian and Ubuntu: apt install libosmesa6)",
}


@cache
def load_suite() -> tuple[Any, str | None]:
    """`dm_control.suite`, and the reason if it cannot render here."""
    backend, problem = _choose_backend()
    # Put back afterwards, so that workers on other machines choose for themselves.
    with patch.dict(os.environ, {"MUJOCO_GL": backend} if backend else {}):
        from dm_control import _render, suite

        # Somebody imported it first, as RLlib does, and it chose the backend that needs a display.
        if backend and _render.BACKEND == "glfw" and not os.environ.get("DISPLAY"):
            importlib.reload(_render)
    return suite, problem


def _choose_backend() -> tuple[str | None, str | None]:
    if chosen := os.environ.get("MUJOCO_GL"):
        if (fault := _try(chosen)) is None:
            return chosen, None
        needs = f" It needs {_LIBRARIES[chosen]}." if chosen in _LIBRARIES else ""
        return "off", f"MUJOCO_GL={chosen} cannot render here: {fault}.{needs} Or unset MUJOCO_GL."
    if sys.platform != "linux":
        return None, None
    if working := next((backend for backend in _LIBRARIES if _try(backend) is None), None):
        return working, None
    return "off", f"DMControl cannot render here. It needs {' or '.join(_LIBRARIES.values())}."


def _try(backend: str) -> str | None:
    """The backend's fault. A failed import cannot be undone, so another process makes it."""
    trial = subprocess.run(
        [sys.executable, "-P", __file__],
        env=os.environ | {"MUJOCO_GL": backend},
        capture_output=True,
        text=True,
        check=False,
    )
    if trial.returncode == 0:
        return None
    return (trial.stderr.strip().splitlines() or [f"status {trial.returncode}"])[-1].rstrip(".")


if __name__ == "__main__":
    from dm_control.mujoco import Physics

    physics = Physics.from_xml_string("<mujoco/>")
    physics.render(8, 8)
    physics.free()
