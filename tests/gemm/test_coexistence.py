"""Our oneDNN is private: libraries that carry their own load beside it, before or after."""

import importlib.util
import os
import subprocess
import sys

import pytest

import halftile as ht

STEPS = {
    "halftile": """
import halftile as ht
for backend in ht.machine().backends:
    with ht.config_context(backend=backend), ht.profile() as profile:
        assert (ht.matmul(x, x) == 64).all() and profile.calls[0].backend == backend
""",
    "torch": """
import torch
t = torch.from_numpy(x)
assert (torch.nn.functional.linear(t.to_mkldnn(), t.to_mkldnn()).to_dense() == 64).all()
""",
    "sklearnex": """
from sklearnex.neighbors import NearestNeighbors
assert not NearestNeighbors(algorithm="brute").fit(x).kneighbors(x)[0].any()
""",
}


@pytest.mark.skipif(len(ht.machine().backends) == 1, reason="this build has no oneDNN")
@pytest.mark.parametrize(
    "order", [("halftile", "torch", "sklearnex"), ("sklearnex", "torch", "halftile")], ids=str
)
def test_each_works_whichever_is_loaded_first(order):
    if "EXPECTED_BACKENDS" not in os.environ and not importlib.util.find_spec("sklearnex"):
        pytest.skip("needs scikit-learn-intelex, which the onednn lane installs")
    start = "import numpy as np; x = np.ones((64, 64), np.float32)"
    program = start + "".join(STEPS[name] for name in order * 2)
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
