"""Which kernels other machines get. None runs, so any machine can test them all."""

import json
import os
import platform
from pathlib import Path
from types import SimpleNamespace

import pytest
from calls import forget_plans
from hardware.machines import MACHINES

import halftile as ht
from halftile import config, cpu
from halftile.search import filters

FIELDS = ("name", "isa", "needs", "a", "b", "mr", "nr", "k_step", "a_levels", "b_levels", "b_bits")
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
                **entry,
                fallback_reason=" ".join(set(entry["needs"]) - set(machine.features.split())),
            )
            for entry in registry(machine.architecture)
        ]
        for kernel in kernels:
            kernel.rate = None if kernel.fallback_reason else 5e10 * machine.rate(kernel.name)
        monkeypatch.setattr(cpu, "ALL_KERNELS", kernels)
        monkeypatch.setattr(cpu, "MATMUL_KERNELS", [k for k in kernels if k.role == "matmul"])
        monkeypatch.setattr(cpu, "FILTER_KERNELS", [k for k in kernels if k.role == "filter"])
        monkeypatch.setattr(config, "LEVELS", LEVELS[machine.architecture])
        forget_plans()

    yield use
    forget_plans()


def short(kernel):
    """A kernel's name without its tile."""
    codes, _, instructions = kernel.name.split("_")
    return f"{codes} {instructions}"


def filter_candidates(columns=128, **settings):
    with ht.config_context(**settings):
        return [short(kernel) for kernel in filters.candidates(columns, config.current()).filters]


@pytest.mark.parametrize(
    ("name", "isa", "bf16"),
    [
        ("Skylake", "avx2", None),
        ("Skylake-SP", "avx512", None),
        ("Sapphire Rapids", "amx", "amx"),
        ("Sapphire Rapids, refused", "avx512_bf16", "avx512bf16"),
        ("Zen 3", "avx2", None),
        ("Zen 5", "avx512_bf16", "avx512bf16"),
        ("Graviton 2", "neon_dot", None),
        ("Graviton 3", "neon_bf16", "bfmmla"),
        ("Apple M1", "neon_dot", None),
        ("Apple M2", "neon_bf16", "bfmmla"),
    ],
)
def test_machine(become, name, isa, bf16):
    """tests/native/policy_test.cpp has the kernels that their products get."""
    become(name)
    machine = ht.machine()
    assert (machine.isa, machine.has_bf16, machine.has_amx_bf16) == (isa, bool(bf16), bf16 == "amx")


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
    ("name", "max_isa", "first_filter"),
    [
        ("Sapphire Rapids", "avx512_bf16", "i8 avx512vnni"),
        ("Sapphire Rapids", "avx_vnni", "i8 avxvnni"),
        ("Graviton 3", "neon_dot", "i8 sdot"),
        ("Graviton 3", "neon", "f32bf16 neon"),
        ("Graviton 3", "amx", "f32bf16 portable"),
    ],
)
def test_max_isa(become, name, max_isa, first_filter):
    become(name)
    assert filter_candidates(max_isa=max_isa)[0] == first_filter


@pytest.mark.parametrize("architecture", LEVELS)
def test_the_docs_list_every_kernel(architecture):
    page = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    rows = [line for line in page.splitlines() if line.startswith("| `")]
    for entry in registry(architecture):
        assert any(f"`{entry['isa']}`" in row and f"`{entry['name']}`" in row for row in rows)
