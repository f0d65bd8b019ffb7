"""Which kernels other machines get. None runs, so any machine can test them all."""

import json
import os
import platform
from pathlib import Path
from types import SimpleNamespace

import pytest
from calls import forget_plans
from hardware.machines import MACHINES
from samples import BF16, F32

import halftile as ht
from halftile import config, cpu, system
from halftile.gemm import blocking, policy
from halftile.search import filters

FIELDS = ("name", "isa", "needs", "a", "b", "mr", "nr", "k_step", "a_levels", "b_levels")
LEVELS = {"x86_64": config.X86_LEVELS, "aarch64": config.ARM_LEVELS}


def registry(architecture):
    """A build's kernels: this one's, or those that another's `tester --list-kernels` printed."""
    if architecture == platform.machine().replace("arm64", "aarch64"):
        return [
            {"role": role} | {field: getattr(kernel, field, 0) for field in FIELDS}
            for role, kernels in (("matmul", cpu.MATMUL_KERNELS), ("filter", cpu.FILTER_KERNELS))
            for kernel in kernels
        ]
    variable = f"{architecture.upper()}_KERNELS"
    if variable not in os.environ:
        pytest.skip(f"needs the {architecture} build's kernels in {variable}; see the choice lane")
    return [json.loads(line) for line in Path(os.environ[variable]).read_text().splitlines()]


@pytest.fixture
def become(monkeypatch):
    """A function that gives halftile another machine's features and rates."""

    def use(name):
        machine = MACHINES[name]
        kernels = [
            SimpleNamespace(
                **entry, obstacle=" ".join(set(entry["needs"]) - set(machine.features.split()))
            )
            for entry in registry(machine.architecture)
        ]
        rates = {k.name: 5e10 * machine.rate(k.name) for k in kernels if not k.obstacle}
        monkeypatch.setattr(cpu, "ALL_KERNELS", kernels)
        monkeypatch.setattr(cpu, "MATMUL_KERNELS", [k for k in kernels if k.role == "matmul"])
        monkeypatch.setattr(cpu, "FILTER_KERNELS", [k for k in kernels if k.role == "filter"])
        monkeypatch.setattr(cpu, "_LEVELS", LEVELS[machine.architecture])
        monkeypatch.setattr(cpu, "_rates", rates)
        forget_plans()

    yield use
    forget_plans()


def short(kernel):
    """A kernel's name without its tile."""
    codes, _, instructions = kernel.name.split("_")
    return f"{codes} {instructions}"


def product(a, b, **settings):
    with ht.config_context(**settings):
        return short(policy.choose(a, b, 512, config.current()).kernel)


def filter_candidates(columns=128, **settings):
    with ht.config_context(**settings):
        return [short(kernel) for kernel in filters.candidates(columns, config.current()).filters]


@pytest.mark.parametrize(
    ("name", "isa", "fma", "bf16", "bf16_is_faster"),
    [
        ("Skylake", "avx2", "avx2", None, False),
        ("Skylake-SP", "avx512", "avx512", None, False),
        ("Sapphire Rapids", "amx", "avx512", "amx", True),
        ("Sapphire Rapids, refused", "avx512_bf16", "avx512", "avx512bf16", False),
        ("Zen 3", "avx2", "avx2", None, False),
        ("Zen 5", "avx512_bf16", "avx512", "avx512bf16", True),
        ("Graviton 2", "neon_dot", "neon", None, False),
        ("Graviton 3", "neon_bf16", "neon", "bfmmla", True),
        ("Apple M1", "neon_dot", "neon", None, False),
        ("Apple M2", "neon_bf16", "neon", "bfmmla", False),
    ],
)
def test_products(become, name, isa, fma, bf16, bf16_is_faster):
    become(name)
    machine = ht.machine()
    assert (machine.isa, machine.has_bf16, machine.has_amx_bf16) == (isa, bool(bf16), bf16 == "amx")
    plain, widened, narrow = f"f32 {fma}", f"f32bf16 {fma}", f"bf16 {bf16}"
    assert product(F32, F32) == plain
    assert product(F32, BF16) == widened
    assert product(BF16, BF16) == (narrow if bf16_is_faster else widened)
    assert product(F32, F32, precision="allow_bf16") == (narrow if bf16_is_faster else plain)
    assert product(F32, F32, precision="require_bf16") == (narrow if bf16 else plain)

    # So BF16 weights are packed once, whichever type the rows have.
    kernels = [policy.choose(a, BF16, 512, config.current()).kernel for a in (F32, BF16)]
    assert len({(kernel.nr, kernel.k_step) for kernel in kernels}) == 1


@pytest.mark.parametrize(
    ("name", "faster", "fma", "required"),
    [
        ("Skylake", ["i7 avx2", "i8 avx2"], "avx2", None),
        ("Skylake-SP", ["i7 avx512", "i8 avx512"], "avx512", None),
        ("Sapphire Rapids", ["i8 amx", "bf16 amx"], "avx512", "amx"),
        ("Sapphire Rapids, refused", ["i8 avx512vnni"], "avx512", "avx512bf16"),
        ("Zen 3", ["i7 avx2", "i8 avx2"], "avx2", None),
        ("Zen 5", ["i8 avx512vnni", "bf16 avx512bf16"], "avx512", "avx512bf16"),
        ("Graviton 2", ["i8 sdot"], "neon", None),
        ("Graviton 3", ["i8 usmmla", "bf16 bfmmla"], "neon", "bfmmla"),
        ("Apple M1", ["i8 sdot"], "neon", None),
        ("Apple M2", ["i8 sdot"], "neon", "bfmmla"),
    ],
)
def test_filters(become, name, faster, fma, required):
    become(name)
    assert filter_candidates() == [*faster, f"f32bf16 {fma}", f"f32 {fma}"]
    assert filter_candidates(8) == [f"f32 {fma}"]
    assert filter_candidates(precision="require_bf16") == (
        [f"bf16 {required}"] if required else filter_candidates()
    )


@pytest.mark.parametrize(
    ("name", "max_isa", "multiplier", "first_filter"),
    [
        ("Sapphire Rapids", "avx512_bf16", "f32bf16 avx512", "i8 avx512vnni"),
        ("Sapphire Rapids", "avx_vnni", "f32bf16 avx2", "i8 avxvnni"),
        ("Graviton 3", "neon_dot", "f32bf16 neon", "i8 sdot"),
        ("Graviton 3", "neon", "f32bf16 neon", "f32bf16 neon"),
        ("Graviton 3", "amx", "f32bf16 portable", "f32bf16 portable"),
    ],
)
def test_max_isa(become, name, max_isa, multiplier, first_filter):
    become(name)
    assert product(BF16, BF16, max_isa=max_isa) == multiplier
    assert filter_candidates(max_isa=max_isa)[0] == first_filter


@pytest.mark.parametrize("packed", [True, False])
def test_amx_blocks_are_deep_and_tall_and_fit_l2(become, monkeypatch, packed):
    become("Sapphire Rapids")
    monkeypatch.setattr(system, "caches", lambda: system.Caches(48 << 10, 2 << 20, 100 << 20))
    kernel = policy.find("bfloat16", "bfloat16", None)
    for mc, nc, kc in blocking.candidates(kernel, 2048, packed, True):
        assert (mc % kernel.mr, nc % kernel.nr) == (0, 0)
        assert mc >= 128
        assert kc >= 512
        assert mc * kc * 2 + mc * nc * 4 + (kernel.nr if packed else nc) * kc * 2 <= 3 << 19


@pytest.mark.parametrize("architecture", LEVELS)
def test_the_docs_list_every_kernel(architecture):
    page = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    rows = [line for line in page.splitlines() if line.startswith("| `")]
    for entry in registry(architecture):
        assert any(f"`{entry['isa']}`" in row and f"`{entry['name']}`" in row for row in rows)
