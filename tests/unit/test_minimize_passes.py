"""Each pass, on a tiny program, with a test that is a line of Python."""

import textwrap
from functools import partial

import libcst as cst
import pytest

from leakrepro.minimize.passes import (
    arguments,
    deletion,
    inlining,
    main_loop,
    objects,
    sizes,
    unwrapping,
    values,
    variables,
    workers_and_gpu,
)
from leakrepro.minimize.passes.values import Value
from leakrepro.minimize.reduction.reducer import ALL, Reducer
from leakrepro.minimize.syntax.instrumentation import probed
from leakrepro.minimize.syntax.program import Program
from leakrepro.minimize.syntax.tree import code_of


def text(source):
    return textwrap.dedent(source).lstrip("\n")


def parse(source):
    return Program.parse(text(source))


def reduced(edits, program, keeps=lambda code: True, together=1):
    program = parse(program) if isinstance(program, str) else program
    reducer = Reducer(program, lambda _, candidate, effect: keeps(candidate.code))
    reducer.run(edits, together)
    return reducer.program.code


def statements_saying(program, *starts):
    return {one for one in program.statements if code_of(one).startswith(starts)}


def seen(program, known):
    expressions = program.all(cst.BaseExpression)
    stores = {n for variable in program.scopes.variable_of.values() for n in variable.stores}
    return {e: known[code_of(e)] for e in expressions if code_of(e) in known and e not in stores}


def test_tidying_leaves_one_plain_statement_a_line():
    assert parse('''
        """A docstring."""
        import os, sys  # a comment
        def f(a,
              b,):
          if a: x = 1; y = [2,
             3,]
          elif b: pass
    ''').code == text("""
        import os
        import sys
        def f(a, b):
            if a:
                x = 1
                y = [2, 3]
            else:
                if b:
                    pass
    """)


def test_what_lost_its_last_use_goes_with_all_that_only_it_used():
    source = """
        import json
        import os
        import os
        def load():
            return json.loads("1")
        class Keeper:
            def __init__(self):
                self.idle = 0
                self.items = []
        config = load()
        total = 0
        total += 1
        Keeper().items.append(os.getpid())
    """
    assert reduced(deletion.unused, source, together=ALL) == text("""
        import os
        class Keeper:
            def __init__(self):
                self.items = []
        Keeper().items.append(os.getpid())
    """)


def test_a_definition_goes_with_the_statements_that_use_it():
    source = """
        class Logger:
            pass
        def leak():
            pass
        logger = Logger()
        print(logger)
        leak()
    """
    assert reduced(deletion.definitions, source, lambda code: "\nleak()" in code) == text("""
        def leak():
            pass
        leak()
    """)


def test_statements_go_but_for_the_clock_the_origin_and_what_they_need():
    source = """
        size = 5
        print(size)
        for step in range(9):
            __turn__()
            # leakrepro: origin
            bytearray(size)
            if step:
                print(step)
    """
    assert reduced(deletion.statements, source) == text("""
        size = 5
        for step in range(9):
            __turn__()
            # leakrepro: origin
            bytearray(size)
    """)


def test_the_lines_on_the_suspects_path_are_tried_last():
    program = parse("""
        print("first")
        # leakrepro: path
        print("path")
        print("last")
    """)
    order = [code_of(*edit.replacements).split('"')[1] for edit in deletion.statements(program)]
    assert order == ["last", "first", "path"]


def test_code_that_never_ran_goes_in_one_trial_and_no_handler_is_left_empty():
    program = parse("""
        def rescue():
            print("never")
        try:
            print(rescue)
            if not rescue:
                print("never")
        except OSError:
            print("never")
    """)
    trials = []
    edits = partial(deletion.never_run, idle=statements_saying(program, 'print("never")'))
    assert reduced(edits, program, lambda code: not trials.append(code), ALL) == text("""
        def rescue():
            pass
        print(rescue)
        if not rescue:
            pass
    """)
    assert len(trials) == 1


def test_code_that_runs_late_goes_unless_it_steers_the_rest():
    program = parse("""
        while True:
            print(1)
            print(2)
            limit = 9
            if limit:
                break
    """)
    edits = partial(deletion.late, late=statements_saying(program, "print(2", "limit", "if"))
    assert reduced(edits, program, together=ALL) == text("""
        while True:
            print(1)
            limit = 9
            if limit:
                break
    """)


def test_blocks_are_unwrapped_but_not_the_main_loop():
    source = """
        import contextlib
        @contextlib.nullcontext()
        def f():
            pass
        for step in range(9):
            __turn__()
            with contextlib.nullcontext():
                try:
                    if step:
                        print("a")
                    else:
                        print("b")
                finally:
                    for name in ("x", "y"):
                        print(name)
    """
    assert reduced(unwrapping.blocks, source, lambda code: '"b"' in code) == text("""
        import contextlib
        def f():
            pass
        for step in range(9):
            __turn__()
            print("b")
            name = "x"
            print(name)
    """)


def test_a_literal_test_picks_its_branch():
    source = """
        if False:
            print(1)
        else:
            print(2 if True else 3)
        if None:
            print(4)
    """
    assert reduced(unwrapping.settled_branches, source, together=ALL) == "print(2)\n"


def test_a_call_is_inlined_and_its_variables_keep_clear_of_the_callers():
    source = """
        def scale(value, factor=2):
            size = value * factor
            # leakrepro: origin
            return bytearray(size)
        size = 1
        print(scale(size + 1), size)
    """
    assert reduced(inlining.calls, source) == text("""
        size = 1
        value = size + 1
        scale_size = value * 2
        # leakrepro: origin
        print(bytearray(scale_size), size)
    """)


def test_a_method_is_inlined_on_its_object_and_a_decorator_becomes_a_context():
    source = """
        import torch
        class BigTrainer:
            @torch.no_grad()
            def fit(self, steps):
                print(self, steps)
        BigTrainer().fit(3)
    """
    assert reduced(inlining.calls, source) == text("""
        import torch
        class BigTrainer:
            pass
        with torch.no_grad():
            big_trainer = BigTrainer()
            print(big_trainer, 3)
    """)


def test_an_inlined_result_gets_the_brackets_that_it_needs():
    source = "def f(a):\n    return a + 1\nprint(f(2) * 3, f(4))\n"
    assert reduced(inlining.calls, source) == "print((2 + 1) * 3, 4 + 1)\n"


@pytest.mark.parametrize(
    "body", ["yield 1", "if f:\n        return 1\n    print(2)", "f()\n    print(2)"]
)
def test_generators_early_returns_and_recursion_are_not_inlined(body):
    source = f"def f():\n    {body}\nf()\n"
    assert reduced(inlining.calls, source) == source


def test_an_object_becomes_variables_with_its_attributes_names():
    source = """
        class Saver:
            limit = 3
            def __init__(self, folder):
                self.folder = folder
                self.staged = {}
        folder = "a"
        saver = Saver(folder)
        saver.staged[saver.limit] = saver.folder
    """
    assert reduced(objects.constructors, source) == text("""
        folder = "a"
        limit = 3
        saver_folder = folder
        staged = {}
        staged[limit] = saver_folder
    """)


def test_a_class_body_may_assign_to_more_than_names():
    source = "class Saver:\n    seen = {}\n    seen[0] = 1\nsaver = Saver()\nprint(saver.seen)\n"
    assert reduced(objects.constructors, source) == "seen = {}\nprint(seen)\n"


def test_an_object_that_is_handed_on_stays_whole():
    source = "class Saver:\n    pass\nsaver = Saver()\nprint(saver)\n"
    assert reduced(objects.constructors, source) == source


def test_a_method_of_the_only_instance_becomes_a_function():
    source = """
        class Saver:
            def write(self, name):
                print(self.folder, name)
        saver = Saver()
        print(saver.write)
    """
    assert reduced(objects.methods_to_functions, source) == text("""
        def write(name):
            print(saver.folder, name)
        class Saver:
            pass
        saver = Saver()
        print(write)
    """)


def test_one_layer_stands_for_the_model():
    source = """
        from torch import nn
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.first = nn.Linear(width, 8)
                self.last = nn.Linear(8, 1)
        model = Net(4)
    """
    assert reduced(objects.parts_for_wholes, source).endswith("model = nn.Linear(8, 1)\n")


def test_aliases_and_literals_take_their_names_places():
    source = """
        kept = []
        other, size = kept, 5
        kept = kept
        other.append(size + size)
    """
    assert reduced(variables.aliases, source) == "kept = []\nkept.append(5 + 5)\n"


def test_a_single_use_is_inlined_but_never_into_a_loop():
    source = """
        kept = []
        for step in range(9):
            # leakrepro: origin
            item = bytearray(9)
            kept.append(item)
    """
    assert reduced(variables.single_uses, source) == text("""
        kept = []
        for step in range(9):
            # leakrepro: origin
            kept.append(bytearray(9))
    """)


def test_an_unused_parameter_goes_with_its_arguments():
    source = """
        class Saver:
            def __init__(self, folder, every: int, keep=1) -> None:
                print(every)
        Saver("a", 2, keep=3)
    """
    assert reduced(arguments.unused_parameters, source, together=ALL) == text("""
        class Saver:
            def __init__(self, every):
                print(every)
        Saver(2)
    """)


def test_arguments_and_items_are_dropped_and_shapes_are_left_whole():
    source = 'print({"a": 1, "b": 2}, max((3, 4)), sep="")\n'
    keeps = lambda code: '"b"' in code and "max((" in code  # noqa: E731
    assert reduced(arguments.arguments, source, keeps) == 'print({"b": 2}, max((3, 4)))\n'


def test_a_part_stands_for_its_expression_but_the_origins_calls_stay():
    source = """
        x = abs(input().strip()) * 2
        # leakrepro: origin
        y = x.clone().detach() + 1
    """
    keeps = lambda code: "input()" in code and "x." in code  # noqa: E731
    assert reduced(arguments.parts, source, keeps) == text("""
        x = input()
        # leakrepro: origin
        y = x.clone().detach()
    """)


@pytest.mark.parametrize(
    "path",
    [
        'os.path.join(root, "old", name)',
        'root + "/old/" + name',
        'Path(root) / "old" / name',
        "Path(root) / name",
        'f"{root}/old/{name}"',
        '"/".join([root, "old", name])',
        '"{}/old/{}".format(root, name)',
    ],
)
@pytest.mark.parametrize("edits", [arguments.arguments, arguments.parts, sizes.sizes])
def test_no_pass_takes_a_part_out_of_a_path(edits, path):
    source = f"import os\nfrom pathlib import Path\nroot = name = input()\nvictim = {path}\n"
    assert reduced(edits, source) == source


def test_equal_sizes_shrink_together_and_the_loop_keeps_its_bound():
    source = """
        for step in range(4096):
            __turn__()
            print(max(4096, 64), min(4096))
    """
    assert reduced(
        sizes.sizes, source, lambda code: "(16," not in code and "(8," not in code
    ) == text("""
        for step in range(4096):
            __turn__()
            print(max(64, 64), min(64))
    """)


def test_settings_become_literals_and_what_varies_does_not():
    program = parse("args = config = step = None\nprint(args.lr, config['a'][0], step)\n")
    known = {
        "args.lr": Value("literal", "0.1"),
        "config['a']": Value("literal", "[7]"),
        "config['a'][0]": Value("literal", "7"),
        "step": Value("literal", "0", varies=True),
    }
    edits = partial(values.constants, values=seen(program, known))
    assert reduced(edits, program).endswith("print(0.1, 7, step)\n")


def test_a_call_that_always_gave_the_same_becomes_its_result():
    program = parse("import json\nconfig = json.load(open('c.json'))\n")
    known = seen(program, {"json.load(open('c.json'))": Value("literal", "{'a': 1}")})
    assert reduced(partial(values.results, values=known), program).endswith("config = {'a': 1}\n")


def test_a_batch_becomes_a_tensor_of_its_shape_by_the_programs_name_for_the_library():
    program = parse("import oneflow as flow\nloader = None\nx, y = next(loader)\n")
    batch = Value("stand-in", "[oneflow.randn(2, 3), numpy.ones((2,))]")
    edits = partial(values.stand_ins, values=seen(program, {"next(loader)": batch}))
    assert reduced(edits, program) == text("""
        import numpy
        import oneflow as flow
        loader = None
        x, y = [flow.randn(2, 3), numpy.ones((2,))]
    """)


def test_a_call_through_a_table_names_its_function():
    program = parse("""
        class Saver:
            pass
        saver = Saver()
        handler = table = None
        handler(table["net"]())
    """)
    known = {"handler": Value("method", "Saver.save"), 'table["net"]': Value("name", "Saver")}
    edits = partial(values.direct_calls, values=seen(program, known))
    assert reduced(edits, program, together=ALL).endswith("saver.save(Saver())\n")


def test_a_class_from_a_module_named_by_a_string_is_watched_and_a_method_is_not():
    program = parse("""
        import importlib
        net = importlib.import_module("nets.small").Net()
        net.train()
    """)
    watched = [code_of(one) for one in probed(program, with_values=True).expressions]
    assert 'importlib.import_module("nets.small").Net' in watched
    assert "net.train" not in watched


def test_a_wrapper_goes_with_the_attribute_that_reaches_through_it():
    source = """
        import lib
        net = lib.Net(8)
        model = lib.DDP(net, device_ids=[0])
        model.module.forward()
    """
    assert reduced(unwrapping.wrappers, source) == text("""
        import lib
        net = lib.Net(8)
        model = net
        model.forward()
    """)


def test_a_loaders_epochs_become_one_count_of_as_many_turns():
    program = parse("""
        import torch
        loader = None
        for epoch in range(6):
            for index, (x, y) in enumerate(loader):
                __turn__()
                print(epoch, index, x)
    """)
    known = {"index": Value("literal", "0", True), "x": Value("stand-in", "torch.randn(8)")}
    edits = partial(main_loop.counted_loop, values=seen(program, known), turns=300)
    assert reduced(edits, program) == text("""
        import torch
        loader = None
        epoch = 0
        for index in range(300):
            __turn__()
            x = torch.randn(8)
            print(epoch, index, x)
    """)


def test_a_while_loop_becomes_a_count():
    edits = partial(main_loop.counted_loop, values={}, turns=50)
    assert (
        reduced(edits, "while True:\n    __turn__()\n")
        == "for step in range(50):\n    __turn__()\n"
    )


def test_workers_go_with_the_options_that_need_them():
    source = "print([], num_workers=4, persistent_workers=True, batch_size=2)\n"
    assert reduced(workers_and_gpu.no_workers, source) == "print([], num_workers=0, batch_size=2)\n"


def test_the_gpu_gives_way_to_the_cpu():
    source = """
        import torch
        torch.distributed.init_process_group("nccl")
        torch.cuda.set_device(0)
        x = torch.ones(1).cuda().to(f"cuda:{0}")
        print(x, "cuda", device_ids=[0])
    """
    assert reduced(workers_and_gpu.no_gpu, source) == text("""
        import torch
        torch.distributed.init_process_group("gloo")
        x = torch.ones(1).to("cpu")
        print(x, "cpu")
    """)


def test_a_match_statement_is_cut_like_any_other():
    source = """
        match input():
            case "a":
                print(1)
                print(2)
        match input():
            case _:
                print(3)
    """
    assert reduced(deletion.statements, source, lambda code: "(2)" in code) == text("""
        match input():
            case "a":
                print(2)
    """)


def test_a_field_that_prints_its_own_text_is_not_watched():
    code = probed(parse("x = 1\nprint(f'{x=} {x}')"), with_values=True).code
    assert code.splitlines()[-1] == "print(f'{x=} {__seen__(0, x)}')"


def test_a_match_statement_gives_way_to_the_case_that_matters():
    source = "match input():\n    case 'a':\n        print(1)\n    case _:\n        print(2)\n"
    assert reduced(unwrapping.blocks, source, lambda code: "(2)" in code) == "print(2)\n"


def test_an_empty_class_gives_way_to_its_base_and_a_needless_base_goes():
    source = """
        class Base(dict):
            size = 1
        class Decoder(Base):
            pass
        print(Decoder().size)
    """
    assert reduced(arguments.arguments, source, lambda code: "size)" in code) == text("""
        class Base():
            size = 1
        print(Base().size)
    """)


def test_a_class_method_is_inlined():
    source = """
        class Tracker:
            seen = []
            @classmethod
            def note(cls, error):
                cls.seen.append(error)
        Tracker.note(1)
    """
    assert reduced(inlining.calls, source) == text("""
        class Tracker:
            seen = []
        Tracker.seen.append(1)
    """)


def test_what_was_imported_by_a_string_is_watched_and_a_plain_method_is_not():
    program = parse("import importlib\nimportlib.import_module('a').Net().eval()\n'a'.upper()")
    watched = [code_of(one) for one in probed(program, with_values=True).expressions]
    assert "importlib.import_module('a').Net" in watched
    assert "'a'.upper" not in watched


def test_a_sum_that_nothing_reads_and_a_second_name_go():
    source = "total += len(kept)\nhandle = kept[0] = open('a')\n"
    assert reduced(variables.single_uses, source) == "len(kept)\nkept[0] = open('a')\n"


def test_a_comprehension_gives_way_to_its_element_unless_that_needs_its_variable():
    source = "x = [f() for t in texts]\ny = [f(t) for t in texts]\n"
    assert reduced(arguments.parts, source, lambda code: code.count("f(") == 2) == (
        "x = f()\ny = [f(t) for t in texts]\n"
    )
