"""The default thread count follows quotas and affinity, and `machine` says what there is."""

import functools
import os
import sys

import numpy as np
import pytest
import reference
from processes import linux_only, run_isolated, thread_count
from samples import F32, integers

import halftile as ht
from halftile import _core, config, cpu, system
from halftile.cli import main

V2 = "30 23 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
22 1 8:1 / / rw - ext4 /dev/sda1 rw
31 25 0:27 {0} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""


@pytest.fixture
def mock_root(tmp_path):
    """A mock system's root, given the process's groups, the mounts and the groups' files."""

    def make(groups, mounts, files):
        texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {
            "proc/self/cgroup": groups,
            "proc/self/mountinfo": mounts,
            "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:   5000 kB",
            **texts,
        }.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return tmp_path

    return make


@pytest.fixture
def quota(mock_root):
    return lambda *parts: system.cgroup_quota(mock_root(*parts))


@pytest.mark.parametrize(
    ("files", "room"),
    [
        ({"a/b/memory.max": "max", "a/b/memory.current": "900"}, 5000 << 10),
        ({"a/memory.max": "4096", "a/memory.current": "1000", "a/b/memory.max": "4000"}, 3096),
        ({"memory.max": "4096", "memory.current": "5000"}, 0),
        (
            {"memory.max": "4096", "memory.current": "4000"}
            | {"memory.stat": "anon 1000\ninactive_file 2500\nactive_file 500"},
            3096,
        ),
    ],
)
def test_available_memory_is_what_the_cgroups_have_left(mock_root, files, room):
    assert system.available_memory(mock_root("0::/a/b", V2.format("/"), files)) == room


def test_available_memory_in_a_v1_cgroup(mock_root):
    mounts = "31 25 0:27 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
    files = {
        "memory/a/memory.limit_in_bytes": "4096",
        "memory/a/memory.usage_in_bytes": "3000",
        "memory/a/memory.stat": "inactive_file 1\ntotal_inactive_file 2000",
    }
    assert system.available_memory(mock_root("3:cpu:/\n2:memory:/a", mounts, files)) == 3096


@pytest.mark.parametrize(
    ("numbers", "kib"),
    [
        ({"l1dcachesize": 48, "l2cachesize": 256, "l3cachesize": 12288}, (48, 256, 12288)),
        (
            {"l1dcachesize": 64, "l2cachesize": 4096, "perflevel0.cpusperl2": 4}
            | {"perflevel0.l1dcachesize": 128, "perflevel0.l2cachesize": 12288},
            (128, 3072, 12288),
        ),
        ({}, (32, 512, 32768)),
    ],
    ids=["Intel", "Apple", "silent"],
)
def test_the_caches_on_macos(monkeypatch, tmp_path, numbers, kib):
    def sysctl(name):
        return numbers.get(name.removeprefix("hw."), 0) << 10 * name.endswith("size")

    monkeypatch.setattr(system, "_sysctl", sysctl)
    monkeypatch.setattr(system, "_ROOT", tmp_path)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert system.caches.__wrapped__() == tuple(size << 10 for size in kib)


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("200000 100000", 2),
        ("150000 100000", 2),
        ("1000 100000", 1),
        ("max 100000", None),
        ("100000 0", None),
        ("", None),
        ("nonsense", None),
    ],
)
def test_v2_quota(quota, text, cpus):
    assert quota("0::/", V2.format("/"), {"cpu.max": text}) == cpus


@pytest.mark.parametrize(("parent", "own", "cpus"), [("3", "max", 3), ("3", "5", 3), ("5", "2", 2)])
def test_the_tightest_ancestor_counts_and_no_sibling(quota, parent, own, cpus):
    files = {"a/cpu.max": f"{parent} 1", "a/b/cpu.max": f"{own} 1", "a/c/cpu.max": "1 1"}
    assert quota("0::/a/b", V2.format("/"), files) == cpus


@pytest.mark.parametrize(("text", "cpus"), [("250000", 3), ("-1", None)])
@pytest.mark.parametrize(("mounted", "folder"), [("/", "docker/x/"), ("/docker/x", "")])
def test_v1_quota_on_a_host_and_in_a_container(quota, text, cpus, mounted, folder):
    files = {
        f"cpu,cpuacct/{folder}cpu.cfs_quota_us": text,
        f"cpu,cpuacct/{folder}cpu.cfs_period_us": "100000",
    }
    groups = "5:cpu,cpuacct:/docker/x\n4:cpuset:/other\n0::/"
    assert quota(groups, V1.format(mounted), files) == cpus


def test_a_group_outside_the_mount_gets_the_mounts_quota(quota):
    assert quota("0::/", V2.format("/docker/x"), {"cpu.max": "4 1"}) == 4


def test_no_cgroups(quota, tmp_path):
    assert system.cgroup_quota(tmp_path) is None
    assert quota("nonsense", "nonsense", {}) is None


# Each CPU's core, as lscpu has shown them on these machines.
TOPOLOGIES = {
    "two EPYC 7451": 2 * list(range(48)),
    "four Xeon X7550": 2 * list(range(32)),
    "Core Ultra 9 185H": [0, 1, 1, 2, 2, 0, 3, 3, 4, 4, 5, 5, *range(6, 16)],
    "POWER7": [cpu // 4 for cpu in range(16)],
    "a virtual machine": [0, 1],
}


def write_topology(root, cores):
    for number, core in enumerate(cores):
        siblings = [other for other, its in enumerate(cores) if its == core]
        first, last = siblings[0], siblings[-1]
        is_range = 0 < last - first < len(siblings)
        folder = root / f"sys/devices/system/cpu/cpu{number}/topology"
        folder.mkdir(parents=True)
        text = f"{first}-{last}" if is_range else ",".join(map(str, siblings))
        (folder / "thread_siblings_list").write_text(text + "\n")


@linux_only
@pytest.mark.parametrize(
    ("machine", "mask", "quota", "cores", "cpus", "source"),
    [
        ("two EPYC 7451", range(96), None, 48, 96, "affinity"),
        ("two EPYC 7451", range(24), None, 24, 24, "affinity"),
        ("two EPYC 7451", [*range(6), *range(48, 54)], None, 6, 12, "affinity"),
        ("two EPYC 7451", range(96), 3, 3, 3, "quota"),
        ("two EPYC 7451", range(96), 64, 48, 64, "affinity"),
        ("four Xeon X7550", range(64), 100, 32, 64, "affinity"),
        ("four Xeon X7550", [0, 32], None, 1, 2, "affinity"),
        ("Core Ultra 9 185H", range(22), None, 16, 22, "affinity"),
        ("Core Ultra 9 185H", range(6), None, 3, 6, "affinity"),
        ("POWER7", range(16), None, 4, 16, "affinity"),
        ("a virtual machine", range(2), None, 2, 2, "affinity"),
        ("a sandbox that shows no topology", range(8), None, 8, 8, "affinity"),
    ],
)
def test_products_default_to_cores_and_searches_to_cpus(
    monkeypatch, tmp_path, machine, mask, quota, cores, cpus, source
):
    write_topology(tmp_path, TOPOLOGIES.get(machine, []))
    count = functools.partial(system.physical_cores, root=tmp_path)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(os, "sched_getaffinity", lambda pid: set(mask))
            patch.setattr(system, "cgroup_quota", lambda: quota)
            patch.setattr(system, "physical_cores", count)
            system.limits.reset()
            settings = config.current()
            assert ht.get_config()["threads"] == ht.machine().threads == cores
            assert (settings.thread_count(), settings.search_thread_count()) == (cores, cpus)
            assert source in cpu.report().threads_source
            ht.set_config(threads=5)
            assert config.current().thread_count() == config.current().search_thread_count() == 5
    finally:
        system.limits.reset()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("model\t: 1\nmodel name\t: AMD EPYC 7R13\n\nmodel name\t: other", "AMD EPYC 7R13"),
        ("CPU implementer\t: 0x41\nCPU part\t: 0xd40", "Arm implementer 0x41, part 0xd40"),
    ],
)
def test_the_cpus_name(tmp_path, text, name):
    assert system.cpu_model(tmp_path)
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text(text)
    assert system.cpu_model(tmp_path) == name


def multiply_on_one_cpu():
    a = integers((300, 300))
    expected, before = reference.matmul(a, a), thread_count()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    assert ht.machine().threads == 1
    reference.assert_exact(ht.matmul(a, a), expected)
    assert thread_count() == before

    ht.set_config(threads=16)
    for _ in range(100):
        result = ht.matmul(a, a)
    reference.assert_exact(result, expected)
    assert before < thread_count() <= before + 15


@linux_only
def test_an_affinity_mask_and_more_threads_than_it_allows():
    run_isolated(multiply_on_one_cpu)


def stay_light():
    ht.linear(np.ones(64, F32), np.ones((64, 64), F32))
    assert thread_count() == 1
    assert not {"torch", "sklearn", "scipy"} & set(sys.modules)


@linux_only
def test_a_small_product_starts_no_thread_and_imports_no_framework():
    run_isolated(stay_light)


@pytest.mark.kernels
def test_machine_follows_max_isa(isa):
    machine = ht.machine()
    levels = config.X86_LEVELS if isa in config.X86_LEVELS else config.ARM_LEVELS
    assert levels.index(machine.isa) <= levels.index(isa)
    if any(kernel.isa == isa for kernel in cpu.MATMUL_KERNELS):
        assert machine.isa == isa
    if isa != "amx":
        assert machine.has_bf16 == isa.endswith("bf16")
        assert not machine.has_amx_bf16
    assert "native" in machine.backends


def test_a_limit_from_another_architecture_leaves_the_portable_kernels():
    isas = set()
    for max_isa in ("amx", "neon_bf16"):
        with ht.config_context(max_isa=max_isa):
            isas.add(ht.machine().isa)
    assert isas == {"portable", ht.machine().isa}


def test_info_says_why_a_back_end_is_absent(monkeypatch, capsys):
    monkeypatch.setattr(_core, "BACKEND_NOTES", {"onednn": "it was not found"}, raising=False)
    main(["info"])
    assert "No onednn        it was not found\n" in capsys.readouterr().out


def test_the_report_says_why_a_kernel_is_not_used():
    ht.set_config(max_isa="portable", threads=5)
    report = cpu.report()
    assert all(
        bool(kernel.fallback_reason) == (kernel.isa != "portable") for kernel in report.kernels
    )
    assert (report.threads, report.threads_source) == (5, "the threads setting")
    assert min(report.caches) > 0
