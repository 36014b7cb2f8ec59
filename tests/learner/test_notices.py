"""The fast path's notices go into a run's summary, so they name no local paths."""

import pytest

from pairings import Pairing
from rl_learner.fast_path import FastPath


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No such file: '/home/Ann Lee/bin/g++'", "No such file: '<path>'"),
        ("g++ /tmp/ann/a.cpp -I/home/ann/include failed", "g++ <path> -I<path> failed"),
        (r"cannot open C:\Users\ann\a.dll, or ~/b.so", "cannot open <path>, or <path>"),
        ("loss/total is 1/2", "loss/total is 1/2"),
    ],
)
def test_a_compilers_error_is_reported_without_its_paths(message, shown):
    def compiler(loss):
        raise OSError(message)

    run = Pairing("der")
    path = FastPath(run.agent, compiler=compiler)
    run.update()
    (notice,) = path.take_notices()
    assert notice.endswith(f"OSError: {shown}.")
