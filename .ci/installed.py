"""Check an installed halftile: what it holds, what it imports, and that its main jobs run.

Run it with the environment's ``python -I``, and name the extras to check: sklearn, dask, models.
"""

import importlib.metadata
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

OPTIONAL = {"dask", "distributed", "h5py", "matplotlib", "pyarrow", "scipy", "sklearn", "torch"}
OPTIONAL |= {"halftile_bench"}

# Text that is in the binary only if the thing is linked in.
FOREIGN = {
    "oneDNN": b"dnnl",
    "the native tests": b"doctest",
    "the emulator of AMX": b"AMX_EMULATOR",
}

# Three tight clumps of 200 rows, in turn.
CLUMPS = np.arange(600) % 3
ROWS = (np.random.default_rng(0).standard_normal((600, 40)) + 20 * CLUMPS[:, None]).astype("f4")
DISTANCES = np.linalg.norm(ROWS[:20, None].astype(float) - ROWS, axis=2)
NEAREST = np.argsort(DISTANCES, axis=1)[:, :5]
EPS = 15


def check_import():
    """Watch the attempts, since a guarded import leaves no trace where its package is missing."""
    attempts = set()

    class Watcher:
        def find_spec(self, name, path, target=None):
            attempts.add(name)

    sys.meta_path.insert(0, Watcher())
    import halftile

    del sys.meta_path[0]
    assert "halftile._core" in attempts
    assert not attempts & OPTIONAL, f"import halftile loads {attempts & OPTIONAL}"
    assert Path(halftile.__file__).is_relative_to(sysconfig.get_path("platlib")), halftile.__file__


def check_contents():
    import halftile as ht

    files = [f for f in importlib.metadata.files("halftile") if f.parts[0] != ".."]
    for file in files:
        assert file.parts[0] in (
            "halftile",
            "halftile_bench",
            f"halftile-{ht.__version__}.dist-info",
        ), file
        assert not any(part.startswith(("test", "conftest")) for part in file.parts), file
    package = [file for file in files if file.parts[0] == "halftile"]
    others = sorted(file for file in package if file.suffix not in (".py", ".pyc"))
    core = f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"
    assert [file.name for file in others] == [core, "_core.pyi", "py.typed"], others
    binary = others[0].read_binary()
    for name, mark in FOREIGN.items():
        assert mark not in binary, f"the extension holds {name}"
    assert ht.machine().backends == ("native",)


def check_library(folder):
    import halftile as ht

    # Small whole numbers are exact in BF16, and so are their sums in float32.
    x = np.rint(ROWS[:50])
    y = ht.linear(ht.to_bfloat16(x), ht.pack(x, dtype=ht.bfloat16), out_dtype=np.float32)
    assert_array_equal(y, x.astype(float) @ x.T)

    ht.Index(ROWS).save(folder / "rows.index")
    index = ht.Index.load(folder / "rows.index")
    for distances, indices in (ht.knn(ROWS, ROWS[:20], 5), index.search(ROWS[:20], 5)):
        assert_array_equal(indices, NEAREST)
        assert_allclose(distances, np.take_along_axis(DISTANCES, NEAREST, 1), rtol=1e-14)


def check_commands(folder):
    def halftile(line):
        command = [Path(sysconfig.get_path("scripts"), "halftile"), *line.split()]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert ran.returncode == 0, f"halftile {line}\n{ran.stdout}{ran.stderr}"

    np.save(folder / "rows.npy", ROWS)
    np.save(folder / "queries.npy", ROWS[:20])
    halftile("info")
    halftile("check")
    halftile("bench knn --help")
    halftile("knn rows.npy queries.npy -k 5 -o nearest.npz")
    halftile(f"dbscan rows.npy --eps {EPS} -o clusters.npz")
    assert_array_equal(np.load(folder / "nearest.npz")["indices"], NEAREST)
    assert_array_equal(np.load(folder / "clusters.npz")["labels"], CLUMPS)


def check_sklearn():
    from halftile.cluster import DBSCAN

    assert_array_equal(DBSCAN(eps=EPS).fit_predict(ROWS), CLUMPS)


def check_dask():
    import dask.array as da

    import halftile.dask

    data = da.from_array(ROWS, chunks=(250, -1))
    assert_array_equal(halftile.dask.knn(data, ROWS[:20], 5).indices, NEAREST)
    assert_array_equal(halftile.dask.dbscan(data, EPS), CLUMPS)


def check_models():
    """Here the extra's packages are the newest, where the tests' are held back by transformers."""
    from halftile.models import Embedder, LanguageModel

    lm = LanguageModel.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert "Paris" in lm.generate([{"role": "user", "content": "Name the capital of France."}]).text
    embedder = Embedder.load("sentence-transformers/all-MiniLM-L6-v2")
    kitten, cat, hammer = embedder.encode(["kitten", "cat", "hammer"])
    assert kitten @ cat > kitten @ hammer + 0.3


if __name__ == "__main__":
    check_import()
    check_contents()
    with tempfile.TemporaryDirectory() as name:
        check_library(Path(name))
        check_commands(Path(name))
    for extra in sys.argv[1:]:
        {"sklearn": check_sklearn, "dask": check_dask, "models": check_models}[extra]()
