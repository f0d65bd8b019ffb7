"""Machines to choose kernels for: their usable features, and their kernels' rates.

The features agree with these dumps of /proc/cpuinfo and sysctl, which are in tests/targets of
github.com/archspec/archspec-json at commit 90b453f:

    Skylake           darwin-mojave-skylake          Core i7-6700K
    Skylake-SP        linux-rhel7-skylake_avx512     Xeon Gold 6132
    Sapphire Rapids   linux-unknown-sapphirerapids   Xeon Platinum 8480+
    Zen 3             linux-ubuntu20.04-zen3         Ryzen 9 5950X
    Zen 5             linux-rocky9-zen5              Ryzen 9 9950X
    Graviton 2        linux-amazon-neoverse_n1
    Graviton 3        linux-amazon-neoverse_v1
    Apple M1          darwin-monterey-m1             M1 Pro
    Apple M2          darwin-monterey-m2

Linux calls neon and dotprod `asimd` and `asimddp`. The refused Sapphire Rapids has no dump of its
own: it is the other one without AMX.

Rates are one core's, over that of its widest float32 FMA. Those of Sapphire Rapids, Zen 5,
Graviton 3 and the M2 are from the results that github.com/pigirons/cpufp publishes. The rest, and
all rates of kernels that take several instructions to a product, are from counts of pipes.
"""

from typing import NamedTuple

AVX2 = "avx2 fma"
AVX512 = f"{AVX2} avx512f avx512dq avx512bw avx512vl"
AVX512_BF16 = f"{AVX512} avx_vnni avx512_vnni avx512_bf16"


class Machine(NamedTuple):
    architecture: str
    features: str
    rates: dict[str, float]  # by the last part of a kernel's name, after its first if that matters

    def rate(self, name):
        codes, *_, instructions = name.split("_")
        return self.rates.get(f"{codes} {instructions}") or self.rates[instructions]


def _x86(features, **rates):
    wide = "avx512f" in features
    fma = {"portable": 0.2, "avx2": 0.5, "avx512": 1} if wide else {"portable": 0.5, "avx2": 1}
    narrow = {
        f"{codes} {isa}": gain * fma[isa]
        for codes, gain in (("i8", 1.6), ("i7", 2.1))
        for isa in fma.keys() - {"portable"}
    }
    return Machine("x86_64", features, fma | narrow | rates)


def _arm(features, **rates):
    return Machine("aarch64", f"neon {features}", {"portable": 0.5, "neon": 1} | rates)


_XEON = {"avxvnni": 2.2, "avx512vnni": 4.3, "avx512bf16": 0.5}
_AMX = _x86(f"{AVX512_BF16} amx_tile amx_bf16 amx_int8", **_XEON, amx=16.4, **{"i8 amx": 32.9})

MACHINES = {
    "Skylake": _x86(AVX2),
    "Skylake-SP": _x86(AVX512),
    "Sapphire Rapids": _AMX,
    "Sapphire Rapids, refused": _x86(AVX512_BF16, **_XEON),
    "Zen 3": _x86(AVX2, **{"i8 avx2": 2, "i7 avx2": 2.7}),
    "Zen 5": _x86(AVX512_BF16, avxvnni=2, avx512vnni=4, avx512bf16=2),
    "Graviton 2": _arm("dotprod", sdot=4),
    "Graviton 3": _arm("dotprod bf16 i8mm", sdot=4, usmmla=8, bfmmla=4),
    "Apple M1": _arm("dotprod", sdot=4),
    "Apple M2": _arm("dotprod bf16 i8mm", sdot=4, usmmla=3.4, bfmmla=0.49),
}
