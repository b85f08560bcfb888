from types import SimpleNamespace

import pynvml
import pytest
from folders import GIB, KIB, MIB, Folder, found, note_kinds, per_step
from gpu_stand_ins import Cuda, install_nvml, uuid_of

from leakrepro.probe.adapters.torch_cuda import CudaGauge, pinned_counter
from leakrepro.sampler.nvml import Gpus

UUID = uuid_of(0)


def gauge_on(cuda):
    notes = []
    probe = SimpleNamespace(note=lambda kind, **fields: notes.append(fields))
    return CudaGauge(probe, SimpleNamespace(cuda=cuda)), notes


def test_nothing_is_read_before_the_program_initialises_cuda():
    gauge, notes = gauge_on(SimpleNamespace(is_initialized=lambda: False))
    assert (gauge.read(), notes) == ({}, [])


def test_only_devices_in_use_are_read_and_each_is_named_by_uuid():
    cuda = Cuda()
    gauge, notes = gauge_on(cuda)
    cuda.allocate(1, 3 * MIB)
    cuda.allocate(1, -MIB)
    expected = {"cuda1.allocated": 2 * MIB, "cuda1.reserved": 20 * MIB, "cuda1.peak": 3 * MIB}
    assert gauge.read() == gauge.read() == {**expected, "pinned": 0}
    assert [(note["index"], note["uuid"]) for note in notes] == [(1, uuid_of(1))]


def test_a_device_that_comes_into_use_later_is_found():
    cuda = Cuda()
    gauge, _ = gauge_on(cuda)
    cuda.allocate(0, MIB)
    gauge.read()
    cuda.allocate(1, MIB)
    assert any("cuda1.allocated" in gauge.read() for _ in range(20))


@pytest.mark.parametrize(
    ("statistics", "counter"),
    [
        ({"allocated_bytes": {"current": 8}, "active_bytes": {"current": 2}}, {"pinned": 8}),
        ({"allocated_bytes": {"current": 2}, "reserved_bytes": {"current": 8}}, {"pinned": 8}),
        (None, {}),
    ],
)
def test_pinned_memory_is_all_that_its_allocator_owns(statistics, counter):
    calls = {"host_memory_stats_as_nested_dict": lambda: statistics} if statistics else {}
    assert pinned_counter(SimpleNamespace(**calls)) == counter


@pytest.mark.parametrize(("pinned", "resource"), [(MIB, "host"), (0, "shm")])
def test_pinned_memory_is_host_memory_though_the_kernel_calls_it_shared(pinned, resource):
    folder = Folder()
    folder.rank(pinned=per_step(pinned), shm=per_step(MIB), mapped=per_step(MIB))
    report = folder.report()
    assert found(report) == [(0, "main", resource, "steady")]
    assert report.findings[0].per_step == pytest.approx(MIB)


def test_nvml_gives_each_of_our_processes_its_figure(monkeypatch):
    install_nvml(monkeypatch, lambda index: [(10 + index, 2 * GIB), (99, GIB)])
    reading = Gpus().read({10, 11})
    assert reading.by_pid == {10 + i: {f"{uuid_of(i)}.driver": 2 * GIB} for i in (0, 1)}
    assert reading.machine[f"{UUID}.used"] == 4 * GIB


@pytest.mark.parametrize("listed", [(70001, GIB), (10, None), (10, 0), (0, GIB)])
def test_host_pids_and_missing_figures_are_unknown_not_zero(monkeypatch, listed):
    install_nvml(monkeypatch, lambda index: [listed])
    assert Gpus().read({10}).by_pid == {}


def test_a_device_that_refuses_to_list_processes_still_gives_its_total(monkeypatch):
    def refuse(_handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    install_nvml(monkeypatch, lambda index: [])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", refuse)
    assert Gpus().read({10}).machine[f"{UUID}.total"] == 16 * GIB


def judge(allocated=None, reserved=None, driver=None, whole_device=None):
    folder = Folder()
    rates = {"cuda0.allocated": allocated, "cuda0.reserved": reserved}
    journal = folder.rank(**{k: per_step(v) for k, v in rates.items() if v is not None})
    if allocated is not None:
        journal.event("device", index=0, uuid=UUID, name="Stand-in", total=16 * GIB)
    if driver is not None:
        folder.outside(**{f"{UUID}.driver": per_step(driver)})
    if whole_device is not None:
        folder.machine(gpu_gap=None, **{f"{UUID}.used": per_step(whole_device)})
    return folder.report()


@pytest.mark.parametrize(
    ("rates", "kind"),
    [
        ((MIB, MIB, MIB), "steady"),
        ((0, MIB, MIB), "fragmentation"),
        ((0, 0, MIB), "outside-allocator"),
        ((None, None, MIB), "steady"),
    ],
)
def test_allocated_reserved_and_driver_growth_are_told_apart(rates, kind):
    report = judge(*rates)
    assert found(report) == [(0, "main", "gpu", kind)]
    assert (report.findings[0].per_step, report.findings[0].device) == (pytest.approx(MIB), UUID)


def test_kernels_loaded_early_do_not_put_the_allocators_stairs_outside_it():
    def reserved(step):
        return 2 * MIB * ((step + 10) // 55)

    folder = Folder(steps=400)
    folder.rank(**{"cuda0.allocated": per_step(36 * KIB), "cuda0.reserved": reserved})
    folder.outside(**{f"{UUID}.driver": lambda step: reserved(step) + 560 * MIB * (step > 10)})
    assert found(folder.report()) == [(0, "main", "gpu", "steady")]


def test_a_level_gpu_is_clean_and_measured():
    report = judge(0, 0, 0)
    assert (report.verdict, report.gpu.measured) == ("clean", True)


def test_a_gpu_runs_out_at_its_own_size():
    assert judge(512 * KIB, 512 * KIB).findings[0].runs_out.step == pytest.approx(32768, abs=1)


def test_growth_of_a_whole_device_blames_no_rank_and_is_not_called_clean():
    report = judge(whole_device=MIB)
    assert (report.verdict, report.findings, report.gpu.measured) == ("inconclusive", [], False)
    assert note_kinds(report) == {"gpu-unattributed"}


def test_another_jobs_growth_does_not_unsettle_a_level_allocator():
    assert judge(0, 0, whole_device=MIB).verdict == "clean"


def test_without_a_gpu_there_is_no_figure():
    report = judge()
    assert (report.gpu.measured, report.ranks[0].gpu_peak) == (False, None)
    assert [row.resource for row in report.ranks[0].series] == ["host"]
