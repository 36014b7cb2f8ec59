"""The idle threads that stop OpenMP from spinning. `benchmarks/speed.py` measures their effect."""

import os
import sys
from itertools import count

import psutil
import pytest
import torch

from processes import wait_until
from rl_repr.compute import spinning


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_waiting_for_cores_adds_more_threads_than_cpus_until_the_owner_is_gone(monkeypatch):
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    assert spinning._seconds_waited() > 0
    monkeypatch.setattr(spinning, "_seconds_waited", count().__next__)
    before, owner = threads(), torch.nn.Module()
    spinning.spin_only_when_quiet(owner)
    wait_until(lambda: len(threads() - before) >= len(os.sched_getaffinity(0)) + 2)
    added = threads() - before
    del owner
    wait_until(lambda: len(threads() & added) <= len(added) - len(os.sched_getaffinity(0)) - 2)
