import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import halftile as ht

X86 = ["portable", "avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"]
SETTINGS = {
    "precision": ["strict", "allow_bf16", "require_bf16"],
    "threads": [1, 3],
    "max_isa": [None, *X86, "neon", "neon_dot", "neon_bf16"],
    "autotune": [True, False],
    "progress": [None, True, False],
    "backend": ["auto", *ht.machine().backends],
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings(name):
    before = ht.get_config()
    x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 5
    for value in SETTINGS[name]:
        with ht.config_context(**{name: value}):
            assert ht.get_config() == before | {name: value}
            assert_array_equal(ht.linear(x, ht.pack(x)), x @ x.T)
            assert ht.knn(x, x[3], 1).indices == [[3]]
        with ht.config_context():
            ht.set_config(**{name: value})
            assert ht.get_config()[name] == value
    assert ht.get_config() == before


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (
            "OMP_NUM_THREADS=5",
            {"precision": "strict", "threads": 5, "max_isa": None, "autotune": True}
            | {"progress": None, "backend": "auto"},
        ),
        (
            "HALFTILE_PRECISION=Allow_BF16 HALFTILE_THREADS=3 OMP_NUM_THREADS=5 "
            "HALFTILE_MAX_ISA=portable HALFTILE_AUTOTUNE=off HALFTILE_PROGRESS=1 "
            "HALFTILE_BACKEND=native",
            {"precision": "allow_bf16", "threads": 3, "max_isa": "portable", "autotune": False}
            | {"progress": True, "backend": "native"},
        ),
    ],
)
def test_variables(variables, expected):
    # The import alone also makes "bfloat16" a name that NumPy knows.
    program = "import halftile, json, numpy; numpy.dtype('bfloat16')\n"
    program += "print(json.dumps(halftile.get_config()))"
    environment = os.environ | dict(each.split("=") for each in variables.split())
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert json.loads(printed).items() >= expected.items()


def test_machine():
    with ht.config_context(max_isa="portable", threads=2):
        machine = ht.machine()
    assert (machine.isa, machine.has_bf16, machine.has_amx_bf16) == ("portable", False, False)
    assert (machine.threads, machine.backends[0]) == (2, "native")


def test_profile(rows):
    packed = ht.pack(rows[:20])
    with ht.config_context(backend="native"), ht.profile() as profile:
        ht.linear(rows, packed)
        ht.knn(rows, rows[:9], k=2)
        ht.matmul(rows.astype(np.float64), rows.T)
    assert [(call.op, call.shape, call.backend) for call in profile.calls] == [
        ("linear", (60, 20, 12), "native"),
        ("knn", (9, 60, 12), "native"),
        ("matmul", (60, 60, 12), "numpy"),
    ]
    for call in profile.calls[:2]:
        assert isinstance(call.kernel, str)
        assert isinstance(call.reason, str)
        assert all(value >= 0 for value in [*call.zones.values(), *call.counts.values()])
