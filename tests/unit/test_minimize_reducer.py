from leakrepro.minimize.passes import deletion
from leakrepro.minimize.reduction.reducer import ALL, Reducer
from leakrepro.minimize.syntax.program import Edit, Program


def prints(count):
    return Program.parse("".join(f"print({number})\n" for number in range(count)))


def each_statement(program):
    return [Edit({one: None}) for one in program.statements]


def recording(trials, keeps):
    def test(_before, candidate, _effect):
        trials.append(candidate.code)
        return keeps(candidate.code)

    return test


def test_a_group_that_fails_is_halved():
    trials = []
    reducer = Reducer(prints(64), recording(trials, lambda code: "(40)" in code))
    reducer.run(each_statement, ALL)
    assert reducer.program.code == "print(40)\n"
    assert len(trials) <= 14


def test_trials_side_by_side_reach_the_same_program():
    keeps = lambda code: "(3)" in code and "(17)" in code  # noqa: E731
    reducer = Reducer(prints(30), recording([], keeps), slots=4)
    reducer.run(each_statement, 2)
    assert reducer.program.code == "print(3)\nprint(17)\n"


def test_a_candidate_with_an_undefined_name_or_a_stray_break_is_not_run():
    trials = []
    program = Program.parse("x = 1\nwhile x:\n    break\n")
    reducer = Reducer(program, recording(trials, lambda code: True))
    reducer.run(
        lambda p: [Edit({p.statements[0]: None}), Edit({p.statements[1]: [p.statements[2]]})]
    )
    assert trials == []


def test_an_edit_that_was_taken_back_is_not_made_again():
    reducer = Reducer(prints(3), recording([], lambda code: True))
    reducer.run(deletion.statements)
    assert reducer.history[1].program.code == "print(0)\nprint(1)\n"
    reducer.take_back(1)
    reducer.forget_failures()
    reducer.run(deletion.statements)
    assert reducer.program.code == "print(2)\n"


def test_a_group_that_was_taken_back_is_tried_one_edit_at_a_time():
    trials = []
    reducer = Reducer(prints(3), recording(trials, lambda code: True))
    reducer.run(each_statement, ALL)
    reducer.take_back(1)
    reducer.run(each_statement, ALL)
    assert [code.count("print") for code in trials] == [0, 2, 1]  # the last would be the same again


def test_it_stops_when_time_is_up_and_keeps_what_it_has():
    trials = []
    test = recording(trials, lambda code: True)
    reducer = Reducer(prints(5), test, keep_going=lambda: len(trials) < 2)
    reducer.run(each_statement)
    assert reducer.program.code == "print(2)\nprint(3)\nprint(4)\n"
