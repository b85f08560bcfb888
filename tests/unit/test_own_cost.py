from leakrepro.probe.recording.journal import Journal
from leakrepro.probe.recording.recorder import COUNTED_CREDIT_SECONDS, Recorder, stride_at


def test_a_descriptor_that_is_open_for_a_moment_is_not_charged_to_the_probe():
    state = {"open": 5, "passing": []}

    def gauge():
        return {"fds": state["open"] + (state["passing"].pop() if state["passing"] else 0)}

    journal = Journal("journal.jsonl")
    recorder = Recorder(journal, [gauge], None)
    with recorder.own_cost(["fds"]):
        state.update(open=7, passing=[1])
    journal.close()
    assert recorder.read()["fds"] == 5


def test_the_credit_lasts_to_the_end_of_a_quick_loop_whose_samples_are_dear():
    step, credit, cost = 0, COUNTED_CREDIT_SECONDS, 0.0008
    while credit > 0:
        step += stride_at(step, credit / COUNTED_CREDIT_SECONDS)
        credit -= cost
    assert step > 400


def test_a_file_that_the_background_thread_is_reading_is_not_the_jobs():
    counts = iter([4, 5, 5, 6, 7])
    journal = Journal("journal.jsonl")
    recorder = Recorder(journal, [lambda: {"fds": next(counts)}], None)
    journal.close()
    seen = []
    for recorder.thread_at_work in (None, 1, 1, 1, None):
        seen.append(recorder.read().get("fds"))
    assert seen == [4, None, None, 6, 7]
