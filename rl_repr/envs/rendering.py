"""Choosing MuJoCo's OpenGL backend and EGL device, which it fixes for good when it is imported.

The *renderer* determines the pixels. It is named after one of Mesa's software rasterisers, or after
the GPU's maker. The backend only reaches it: llvmpipe draws the same through EGL and OSMesa.

Run as a script, this file tries the backend that MUJOCO_GL names.
"""

import importlib
import json
import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from rl_repr.errors import ConfigError

# A user may set these to override the automatic choice.
VARIABLES = ("MUJOCO_GL", "MUJOCO_EGL_DEVICE_ID", "PYOPENGL_PLATFORM")
SOFTWARE = "llvmpipe"  # Any Linux machine can install this renderer.

_LIBRARIES = {
    "egl": "libEGL with a driver (on Debian and Ubuntu: apt install libegl1 libgl1-mesa-dri)",
    "osmesa": "libOSMesa (on Debian and Ubuntu: apt install libosmesa6)",
}

_preferred: str | None = None
# Backends that were found to work. A local run hands these to its workers, who then try none.
WORKING: dict[tuple[str | None, ...], dict[str, Any]] = {}


def prefer(renderer: str | None) -> None:
    """Use that renderer if this machine has it. This has no effect once the suite is loaded."""
    global _preferred
    _preferred = renderer


@cache
def load_suite() -> tuple[Any, str | None]:
    """Import `dm_control.suite`. Also return the reason, if it cannot render here."""
    if find_spec("dm_control") is None:
        raise ConfigError(
            "DMControl needs dm-control, which is not installed. From Python 3.13 on, pip leaves "
            "it out, since it requires labmaze, which has no wheels. The tasks do not use labmaze, "
            "so run: pip install --no-deps dm-control==1.0.54"
        )
    variables, problem = choose_backend()
    # The variables are restored afterwards, so that workers on other machines choose their own.
    with patch.dict(os.environ, variables):
        from dm_control import _render, suite

        # If RLlib or other code imported it first, it chose the backend that needs a display.
        if variables and _render.BACKEND == "glfw" and not os.environ.get("DISPLAY"):
            importlib.reload(_render)
    return suite, problem


@cache
def in_use() -> dict[str, str]:
    """Describe this process's renderer and backend. The result is empty if it cannot render."""
    return {} if load_suite()[1] else _describe()


def choose_backend() -> tuple[dict[str, str], str | None]:
    """Return the variables to import dm_control with, and the problem if no backend works."""
    chosen, off = os.environ.get("MUJOCO_GL"), {"MUJOCO_GL": "off"}
    if not chosen and sys.platform != "linux":
        return {}, None
    working = []
    for backend in [chosen] if chosen else _LIBRARIES:
        if isinstance(found := _try(backend), dict):
            if _preferred in (None, found["renderer"]):
                return found["variables"], None
            working.append(found["variables"])
        elif chosen:
            needs = f" It needs {_LIBRARIES[chosen]}." if chosen in _LIBRARIES else ""
            return (
                off,
                f"MUJOCO_GL={chosen} cannot render here: {found}.{needs} Or unset MUJOCO_GL.",
            )
    if working:
        return working[0], None
    return off, f"DMControl cannot render here. It needs {' or '.join(_LIBRARIES.values())}."


def _try(backend: str) -> dict[str, Any] | str:
    """Try a backend, and return either its `renderer` and `variables` or an error message.

    A failed import cannot be undone, so this runs in a child process.
    """
    key = backend, *map(os.environ.get, (*VARIABLES, "CUDA_VISIBLE_DEVICES"))
    if key in WORKING:
        return WORKING[key]
    child = subprocess.run(
        [sys.executable, "-P", __file__],
        env=os.environ | {"MUJOCO_GL": backend},
        capture_output=True,
        text=True,
        check=False,
    )
    if child.returncode == 0:  # A graphics driver may print other lines too.
        WORKING[key] = json.loads(next(x for x in child.stdout.splitlines() if x.startswith("{")))
        return WORKING[key]
    return (child.stderr.strip().splitlines() or [f"status {child.returncode}"])[-1].rstrip(".")


def _egl_device() -> dict[str, str]:
    """Choose the EGL device by CUDA_VISIBLE_DEVICES, where dm_control would take the first."""
    if os.environ["MUJOCO_GL"] != "egl" or "MUJOCO_EGL_DEVICE_ID" in os.environ:
        return {}
    import mujoco.egl  # type: ignore[import-untyped]

    egl, wanted = mujoco.egl.egl_ext, mujoco.egl.create_initialized_egl_device_display()
    for index, device in enumerate(egl.eglQueryDevicesEXT()):
        display = egl.eglGetPlatformDisplayEXT(egl.EGL_PLATFORM_DEVICE_EXT, device, None)
        if wanted and display and display.address == wanted.address:
            return {"MUJOCO_EGL_DEVICE_ID": str(index)}
    return {}


def _describe() -> dict[str, str]:
    from dm_control import _render
    from dm_control.mujoco import Physics
    from OpenGL import GL

    physics = Physics.from_xml_string("<mujoco/>")
    physics.render(8, 8)
    with physics.contexts.gl.make_current() as context:
        maker, name, version = (
            context.call(GL.glGetString, what).decode()
            for what in (GL.GL_VENDOR, GL.GL_RENDERER, GL.GL_VERSION)
        )
    physics.free()
    renderer = name.split()[0] if name.startswith((SOFTWARE, "softpipe")) else maker.split()[0]
    return {"renderer": renderer, "backend": _render.BACKEND, "opengl": f"{name}, {version}"}


if __name__ == "__main__":
    choice = {"MUJOCO_GL": os.environ["MUJOCO_GL"]} | _egl_device()
    os.environ.update(choice)
    print(json.dumps(_describe() | {"variables": choice}))
