"""Idle threads must sleep, or two runs at once take many times as long as one."""

import os
import sys

import pytest

import custom_nets
from lungct import bundle
from nodule_tools import segmenter
from scenes import python

#: Prints the share of a core that the process uses while it waits between small parallel steps.
IDLE = """
import time, torch
from lungct.cores import share_cores
torch.set_num_threads(2)
values = torch.ones(200_000)

def busy_share():
    used = waited = 0.0
    for _ in range(40):
        values.add_(1)
        cpu, start = time.process_time(), time.perf_counter()
        time.sleep(0.002)
        used, waited = used + time.process_time() - cpu, waited + time.perf_counter() - start
    return used / waited

share_cores()
print(busy_share())
"""


@pytest.mark.skipif(sys.platform != "linux" or (os.cpu_count() or 1) < 2, reason="needs GNU OpenMP and two cores")
def test_threads_sleep_even_if_torch_was_loaded_first(tmp_path):
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    assert float(python(["-c", IDLE], tmp_path, env=plain).stdout) < 0.1


def test_the_command_sets_the_policy_before_torch_loads_unless_the_user_has(tmp_path):
    script = (
        "import os, sys, types; from nodule_tools.cli import main; "
        "run = lambda args: print(os.environ['OMP_WAIT_POLICY'], 'torch' in sys.modules); "
        "sys.modules['nodule_tools.pack'] = types.SimpleNamespace(run=run); main(['pack', '--out', 'x'])"
    )
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    for given, expected in (({}, "PASSIVE False"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE False")):
        assert python(["-c", script], tmp_path, env=plain | given).stdout.strip() == expected


def test_segmenter_and_the_bundles_share_the_cores(monkeypatch):
    calls = []
    for module in (bundle, segmenter):
        monkeypatch.setattr(module, "share_cores", lambda name=module.__name__: calls.append(name))
    bundle.start(custom_nets.__version__)
    segmenter.Segmenter()
    assert calls == ["lungct.bundle", "nodule_tools.segmenter"]
