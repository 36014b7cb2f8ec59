"""A stand-in for Windows. Call `imitate` in a fresh process, before importing the product.

Only the product's own code is told that it is on Windows: the libraries are Linux builds.
"""

import builtins
import io
import os
import re
import signal
import sys
from pathlib import Path
from types import ModuleType

import psutil

MISSING_MODULES = {"resource", "fcntl", "pwd", "grp", "termios", "pty", "tty", "ray"}
MISSING_FROM_OS = {"fork", "getuid", "getgid", "killpg", "getpgid", "setsid", "sched_getaffinity"}
MISSING_FROM_OS |= {"uname", "statvfs", "sysconf", "chown", "mkfifo", "nice", "O_DIRECTORY"}
SIGNALS = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}
MISSING_FROM_SIGNAL = {name for name in dir(signal) if name.startswith("SIG")} - SIGNALS
MISSING_FROM_SIGNAL |= {"pthread_kill", "pthread_sigmask", "alarm", "setitimer", "pause"}

scanned = set()


def imitate():
    _disguise(sys, (), platform="win32")
    _disguise(os, MISSING_FROM_OS)
    _disguise(signal, MISSING_FROM_SIGNAL)
    real_import, real_rename = builtins.__import__, os.rename

    def import_(name, *arguments, **options):
        if name.partition(".")[0] in MISSING_MODULES and _ours(sys._getframe(1)):
            raise ModuleNotFoundError(f"No module named {name!r}")
        return real_import(name, *arguments, **options)

    def rename(source, target):
        if Path(target).exists():
            raise FileExistsError(target)
        real_rename(source, target)

    builtins.__import__, os.rename = import_, rename
    io.text_encoding = lambda encoding, *_: encoding or "cp1252"
    sys.stdout.reconfigure(encoding="cp1252")
    sys.stderr.reconfigure(encoding="cp1252", errors="backslashreplace")
    sys.addaudithook(_refuse)
    import platform

    platform.libc_ver = lambda: ("", "")


def _ours(frame):
    return frame.f_globals.get("__name__", "").startswith("rl_")


def _disguise(module, missing, **values):
    class Disguised(ModuleType):
        def __getattribute__(self, name):
            if (name in missing or name in values) and _ours(sys._getframe(1)):
                if name in missing:
                    raise AttributeError(name)
                return values[name]
            return super().__getattribute__(name)

    module.__class__ = Disguised


def _refuse(event, arguments):
    if event in ("os.symlink", "os.kill") or (event, arguments) == ("ctypes.dlopen", (None,)):
        if _ours(sys._getframe(1)) or _ours(sys._getframe(2)):
            raise OSError(f"{event} does not work so on Windows")
    elif event in ("open", "os.mkdir") and (path := _in_working_directory(arguments[0])):
        if re.search(r'[<>:"|?*\\]', path.name) or (path.is_dir() and _ours(sys._getframe(1))):
            raise PermissionError(path)
    elif event == "os.rename" or (event == "os.remove" and arguments[1] == -1):
        paths = list(filter(None, map(_in_working_directory, arguments[:2])))
        held = [Path(file.path) for file in psutil.Process().open_files()]
        if any(file.is_relative_to(path) for file in held for path in paths):
            raise PermissionError(f"{paths} is open")
        # A virus scanner, or `status`, has each visible file open for a moment.
        if paths and not paths[-1].name.startswith(".") and (event, paths[-1]) not in scanned:
            scanned.add((event, paths[-1]))
            if paths[-1].suffix in ("", ".json", ".yaml") or "tfevents" in paths[-1].name:
                raise PermissionError(f"{paths[-1]} is being read")


def _in_working_directory(name):
    if isinstance(name, str | Path) and (path := Path(name).absolute()).is_relative_to(Path.cwd()):
        return path
    return None
