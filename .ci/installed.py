"""Check an installed halftile: what it holds, what it imports, and that its main jobs run.

Run it with the environment's ``python -I``, and name the extras to check, which EXTRAS lists.
"""

import importlib.metadata
import json
import subprocess
import sys
import sysconfig
import tempfile
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

OPTIONAL = {"dask", "distributed", "h5py", "matplotlib", "pyarrow", "scipy", "sklearn", "torch"}
OPTIONAL |= {"fastapi", "halftile_bench", "huggingface_hub", "jinja2", "llguidance", "tokenizers"}

COMMAND = Path(sysconfig.get_path("scripts"), "halftile")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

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
    assert_array_equal(ht.duplicates(ROWS, EPS).duplicate_of[3:], CLUMPS[3:])


def check_commands(folder):
    def halftile(line):
        ran = subprocess.run([COMMAND, *line.split()], cwd=folder, capture_output=True, text=True)
        assert ran.returncode == 0, f"halftile {line}\n{ran.stdout}{ran.stderr}"

    np.save(folder / "rows.npy", ROWS)
    np.save(folder / "queries.npy", ROWS[:20])
    halftile("info")
    halftile("check")
    halftile("bench knn --help")
    halftile("knn rows.npy queries.npy -k 5 -o nearest.npz")
    halftile(f"dbscan rows.npy --eps {EPS} -o clusters.npz")
    halftile("index build rows.npy -o built.index")
    halftile("index add built.index queries.npy")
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
    from halftile.models import Embedder, LanguageModel, Reranker

    lm = LanguageModel.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert "Paris" in lm.generate([{"role": "user", "content": "Name the capital of France."}]).text
    assert lm.generate("The capital of France is", choices=[" Rome", " Paris"]).text == " Paris"
    embedder = Embedder.load(MINILM)
    kitten, cat, hammer = embedder.encode(["kitten", "cat", "hammer"])
    assert kitten @ cat > kitten @ hammer + 0.3
    reranker = Reranker.load("cross-encoder/ms-marco-MiniLM-L6-v2")
    _, order = reranker.rank("What do cats eat?", ["Paris is in France.", "Cats eat mice."])
    assert_array_equal(order, [1, 0])


def check_server():
    line = [COMMAND, "serve", MINILM, "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            for message in server.stderr:
                print(message, end="")
                if "Serving" in message:
                    break
            url = urlsplit(message.split()[-1])
            assert url.hostname == "127.0.0.1", message
            connection = HTTPConnection(url.netloc, timeout=60)
            request = json.dumps({"model": MINILM, "input": "kitten"})
            connection.request(
                "POST", "/v1/embeddings", request, {"Content-Type": "application/json"}
            )
            (answer,) = json.load(connection.getresponse())["data"]
            assert_allclose(np.linalg.norm(answer["embedding"]), 1, rtol=1e-5)
        finally:
            server.terminate()


EXTRAS = {
    "sklearn": check_sklearn,
    "dask": check_dask,
    "models": check_models,
    "server": check_server,
}


if __name__ == "__main__":
    check_import()
    check_contents()
    with tempfile.TemporaryDirectory() as name:
        check_library(Path(name))
        check_commands(Path(name))
    for extra in sys.argv[1:]:
        EXTRAS[extra]()
