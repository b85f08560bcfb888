import itertools

import pytest
from folders import GIB, KIB, MIB, STEP_SECONDS, Folder, found, note_kinds, per_step, really_leaking


def judge(**growth):
    folder = Folder()
    folder.rank(**growth)
    return folder.report()


def test_only_the_leaking_rank_is_blamed_at_its_rate():
    folder = Folder(nproc=2)
    folder.rank(0)
    folder.rank(1, **really_leaking(200 * KIB))
    report = folder.report()
    assert (report.verdict, report.exit_code) == ("leak", 1)
    assert found(report) == [(1, "main", "host", "steady")]
    assert report.findings[0].per_step == pytest.approx(200 * KIB)
    assert report.findings[0].per_second == pytest.approx(200 * KIB / STEP_SECONDS)


def test_a_flat_run_is_clean_and_states_the_smallest_leak_it_could_see():
    report = judge()
    assert (report.verdict, report.exit_code, report.notes) == ("clean", 0, [])
    assert report.ranks[0].series[0].smallest_visible == KIB


def test_the_rate_is_the_heaps_even_where_rss_overstates_it():
    report = judge(**{**really_leaking(900 * KIB), "heap": per_step(500 * KIB)})
    assert report.findings[0].per_step == pytest.approx(500 * KIB)


def test_small_python_objects_count():
    assert found(judge(python=per_step(3 * KIB))) == [(0, "main", "host", "steady")]


def test_a_list_of_floats_is_a_note_until_the_threshold_is_lowered():
    report = judge(python=per_step(32))
    assert (report.verdict, note_kinds(report)) == ("clean", {"small"})


def test_the_threshold_can_be_lowered():
    folder = Folder(threshold=16)
    folder.rank(python=per_step(32))
    assert folder.report().findings[0].per_step == pytest.approx(32)


@pytest.mark.parametrize(
    ("rising", "kind"),
    [(("anon", "data", "arena"), "fragmentation"), (("anon", "data"), "outside-malloc")],
)
def test_rss_that_rises_over_a_flat_heap_leaks_if_new_space_is_taken(rising, kind):
    report = judge(**dict.fromkeys(rising, per_step(800 * KIB)))
    assert found(report) == [(0, "main", "host", kind)]


@pytest.mark.parametrize(("kept", "verdict"), [(600, "leak"), (0, "clean")])
def test_modest_fragmentation_is_a_leak_only_between_blocks_that_are_kept(kept, verdict):
    pages = dict.fromkeys(("anon", "data", "arena"), per_step(300 * KIB))
    assert judge(heap=per_step(kept), **pages).verdict == verdict


@pytest.mark.parametrize(
    ("counter", "kind"),
    [("shm", "preallocated"), ("file", "mapped-files")],
)
def test_pages_that_are_only_being_touched_are_a_note(counter, kind):
    report = judge(**{counter: per_step(800 * KIB)})
    assert (report.verdict, note_kinds(report)) == ("clean", {kind})


def test_touched_pages_are_harmless_only_in_space_that_malloc_is_known_to_have_given_out():
    buffer = dict.fromkeys(("heap", "arena", "data"), lambda _: GIB)
    report = judge(**buffer, anon=per_step(800 * KIB))
    assert (report.verdict, note_kinds(report)) == ("clean", {"preallocated"})


def test_touched_pages_in_a_reserve_of_unknown_use_are_not_clean():
    assert judge(data=lambda _: GIB, anon=per_step(800 * KIB)).verdict == "inconclusive"


def test_a_buffer_being_touched_does_not_inflate_a_small_leak():
    leak = dict.fromkeys(really_leaking(0), lambda step: GIB + 4 * KIB * step)
    report = judge(**leak | {"anon": per_step(800 * KIB)})
    assert [finding.per_step for finding in report.findings] == [pytest.approx(4 * KIB)]


def test_new_shared_memory_leaks():
    report = judge(shm=per_step(64 * KIB), mapped=per_step(64 * KIB))
    assert found(report) == [(0, "main", "shm", "steady")]


def test_memory_that_moves_to_swap_still_counts():
    report = judge(swap=per_step(MIB), data=per_step(MIB))
    assert report.findings[0].per_step == pytest.approx(MIB)


def test_page_cache_is_a_note():
    folder = Folder()
    folder.rank()
    folder.machine(page_cache=per_step(MIB))
    report = folder.report()
    assert (report.verdict, note_kinds(report)) == ("clean", {"page-cache"})


def test_the_flight_recorder_filling_is_a_note():
    report = judge(heap=per_step(6 * KIB), flight_records=per_step(4))
    assert (report.verdict, note_kinds(report)) == ("clean", {"flight-recorder"})
    assert report.ranks[0].series[0].smallest_visible > 6 * KIB


@pytest.mark.parametrize("rate", [3 * KIB, 0])
def test_once_the_flight_recorder_is_full_it_hides_no_leak(rate):
    def records(step):
        return min(10 * step, 2000)

    report = judge(heap=lambda step: rate * step + KIB * records(step), flight_records=records)
    assert [f.per_step for f in report.findings] == [pytest.approx(rate, rel=0.01)] * bool(rate)
    assert not report.advice


def test_the_flight_recorder_does_not_excuse_more_than_it_can_hold():
    assert judge(heap=per_step(60 * KIB), flight_records=per_step(4)).verdict == "leak"


def test_without_heap_counters_rss_stands_in_and_the_report_says_so():
    report = judge(heap_gap="musl", anon=per_step(MIB), data=per_step(MIB))
    assert found(report) == [(0, "main", "host", "steady")]
    assert note_kinds(report) == {"not-measured"}


def test_without_heap_counters_clean_admits_a_larger_blind_spot():
    report = judge(heap_gap="musl")
    assert report.verdict == "clean"
    assert report.ranks[0].series[0].smallest_visible > 10 * KIB


def test_without_heap_counters_a_touched_buffer_cannot_be_told_from_a_leak():
    assert judge(heap_gap="jemalloc", anon=per_step(MIB)).verdict == "inconclusive"


@pytest.mark.parametrize("resource", ["fds", "threads"])
def test_a_slow_rise_of_descriptors_or_threads_leaks(resource):
    report = judge(**{resource: lambda step: step // 30})
    assert found(report) == [(0, "main", resource, "periodic")]
    assert report.findings[0].per_step == pytest.approx(1 / 30)


def test_a_short_run_is_inconclusive_and_says_how_long_to_run():
    folder = Folder(steps=15)
    folder.rank(**really_leaking(MIB))
    report = folder.report()
    assert (report.verdict, report.exit_code) == ("inconclusive", 4)
    assert report.advice == ["rank 0: only 15 optimizer steps were seen; run at least 200 steps"]


def test_a_rank_without_samples_keeps_a_run_from_being_clean():
    folder = Folder(nproc=2)
    folder.rank(0)
    report = folder.report()
    assert report.verdict == "inconclusive"
    assert report.advice[0].startswith("rank 1: no samples")


def test_without_steps_the_rate_is_by_time():
    (finding,) = judge(clock=None, **really_leaking(MIB)).findings
    assert finding.per_step is None
    assert finding.per_second == pytest.approx(MIB / STEP_SECONDS)
    assert finding.interval == pytest.approx((finding.per_second, finding.per_second))


def test_without_steps_growth_while_importing_is_no_leak():
    importing = lambda step: min(step, 200)  # noqa: E731
    report = judge(
        clock=None, modules=lambda s: 20 * importing(s), heap=lambda s: MIB * importing(s)
    )
    assert (report.verdict, report.notes) == ("clean", [])


def test_leaking_ranks_use_up_the_machine_together():
    folder = Folder(nproc=2)
    folder.rank(0, **really_leaking(MIB))
    folder.rank(1, **really_leaking(3 * MIB))
    folder.machine()
    report = folder.report()
    assert [finding.rank for finding in report.findings] == [1, 0]
    end = report.findings[0].runs_out
    assert end.limit == 16 * GIB
    assert end.step == pytest.approx(300 + 2560, abs=1)
    assert end.seconds_left == pytest.approx(2560 * STEP_SECONDS)


def test_descriptors_run_out_at_the_processs_own_limit():
    end = judge(fds=per_step(1)).findings[0].runs_out
    assert (end.limit, end.step) == pytest.approx((1024, 1012), abs=1)


@pytest.mark.parametrize(
    ("inspect", "steps", "verdict"),
    [(True, 300, "inconclusive"), (True, 900, "leak"), (False, 300, "leak")],
)
def test_a_small_rise_without_a_holder_may_be_garbage(inspect, steps, verdict):
    folder = Folder(steps=steps, inspect=inspect)
    folder.rank(python=per_step(2 * KIB))
    assert folder.report().verdict == verdict


@pytest.mark.parametrize(("last_written", "verdict"), [(100, "inconclusive"), (300, "clean")])
def test_a_running_job_whose_record_has_stopped_is_not_clean(last_written, verdict):
    folder = Folder(mode="run")
    folder.rank(sampled=range(1, last_written + 1))
    folder.outside(anon=lambda _: 200 * MIB)
    assert folder.report().verdict == verdict


@pytest.mark.parametrize(("fifth", "verdict"), [(56, "inconclusive"), (45, "clean")])
def test_uneven_teeth_are_open_while_they_reach_new_highs(fifth, verdict):
    in_use = [MIB * step for length in (30, 50, 42, 47, fifth, 41, 34) for step in range(length)]
    pages = list(itertools.accumulate(in_use, max))
    folder = Folder(steps=len(in_use) - 1)
    folder.rank(
        heap=in_use.__getitem__, **dict.fromkeys(("arena", "anon", "data"), pages.__getitem__)
    )
    assert folder.report().verdict == verdict
