from pathlib import Path

import pytest
from jobs import script

from leakrepro.launch.detection import detect_framework
from leakrepro.launch.frameworks import FRAMEWORKS, asks_for_launcher


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import torch.nn as nn", "torch"),
        ("def main():\n    from lightning import Trainer", "torch"),
        ("import torch\nimport oneflow as flow", "oneflow"),
        ("import numpy  # import torch\nprint('import torch')", "none"),
        ("import torch\nsyntax of a later Python", "torch"),
    ],
)
def test_the_framework_comes_from_the_imports(source, name):
    assert detect_framework(Path(script(source)), [Path()]).name == name


def test_the_projects_own_modules_are_followed():
    script("from . import model", "project/trainer.py")
    script("import oneflow, project.trainer", "project/model.py")
    source = Path(script("from project.trainer import main")).absolute()
    assert detect_framework(source, [Path.cwd()]).name == "oneflow"


def test_the_flight_recorder_is_switched_off_unless_the_user_has_set_it():
    torch = FRAMEWORKS["torch"]
    assert torch.variables({}, [])["TORCH_FR_BUFFER_SIZE"] == "0"
    for name in ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"):
        assert "TORCH_FR_BUFFER_SIZE" not in torch.variables({name: "500"}, [])


@pytest.mark.parametrize(
    ("statement", "message", "asks"),
    [
        ("n = int(os.getenv('LOCAL_RANK'))", "TypeError: int() argument", True),
        ("set_device(int(args.local_rank))", "TypeError: int() argument, not 'NoneType'", True),
        ("assert global_rank >= 0", "AssertionError", True),
        ("assert dist.is_initialized()", "AssertionError", True),
        ("stop()", "RuntimeError: Distributed mode is required", True),
        ("stop()", "KeyError: 'MASTER_ADDR'", True),
        ("batch = int(size) // WORLD_SIZE", "ValueError: invalid literal", False),
        ("load(shards[rank])", "FileNotFoundError: 'shard-0'", False),
        ("shrank.sort()", "AttributeError: 'NoneType' object", False),
        ("import torch.distributed.x", "ImportError: torch.distributed has no x", False),
    ],
)
def test_only_an_error_that_a_launcher_would_mend_asks_for_one(statement, message, asks):
    last_words = f'  File "distributed run/train.py", line 9\n    {statement}\n{message}'
    assert asks_for_launcher(last_words) is asks
