from leakrepro.probe.journal import Journal
from leakrepro.probe.recorder import Recorder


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
