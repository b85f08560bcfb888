from pathlib import Path

import pytest

from leakrepro.bundle.privacy import Scrubber
from leakrepro.redaction.redactor import Redactor

HUB_TOKEN = "hf_" + "aB3" * 11


@pytest.mark.parametrize(
    "line",
    [
        f"login({HUB_TOKEN!r})",
        f"# the old one was {HUB_TOKEN}",
        'API_KEY = "correct-horse"',
        'token: str = "correct-horse"',
        'connect(user="me", password="hunter2")',
        'os.environ["WANDB_API_KEY"] = "correct-horse"',
        'os.environ.setdefault("HF_TOKEN", "correct-horse")',
        'parser.add_argument("--hub-token", type=str, default="correct-horse")',
        'headers = {"x-api-key": "correct-horse"}',
        f'wandb.login(key="{"0a1b2c3d" * 5}")',
        'url = "postgres://me:hunter2@db/runs"',
        'fetch("https://store/set?token=correct-horse")',
        'pyodbc.connect("Server=db;Uid=me;Pwd=hunter2;")',
        'requests.get(url, auth=("me", "correct-horse"))',
        'headers = {"Authorization": "Basic bWU6aHVudGVyMg=="}',
        'db = {"pass": "hunter2"}',
        f'stripe.configure("{"sk_" + "live_" + "a1B2c3" * 4}")',
        'use("what-the-environment-holds")',
    ],
)
def test_a_secret_literal_is_found_on_its_line(line):
    code = f"import os\n{line}\nprint()\n"
    spans = Redactor(["what-the-environment-holds"]).code_spans(code)
    assert {code.count("\n", 0, start) + 1 for start, _ in spans} == {2}


@pytest.mark.parametrize(
    "line",
    [
        'token = os.environ["HF_TOKEN"]',
        'TOKEN = "HF_HUB_TOKEN"',
        'api_key = "<your key here>"',
        'tokenizer.pad_token = "endoftext"',
        'token = "<|endoftext|>"',
        'columns = ["token", "position_ids"]',
        'load(name, tokenizer="bert-base-uncased", token=args.token)',
        f'load(name, revision="{"0a1b2c3d" * 5}")',
        'url = f"postgres://{user}:{password}@db/runs"',
        'headers = {"Authorization": f"Bearer {token}"}',
        "# Bearer authentication, as in postgres://user:password@host/db",
        'model = build(key="resnet152", forward_pass="checkpointed")',
        'print("token=" + token, f"key={key}", "password=%s" % word)',
        "y = x[a:b]@w",
        'sorted(rows, key="validation_loss")',
    ],
)
def test_the_usual_lines_of_training_code_are_no_secret(line):
    assert Redactor().code_spans(line) == []


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("/nfs/people/jdoe/data, /nfs/people/jdoe2", "HOME/data, /nfs/people/jdoe2"),
        ("/nfs/people/jdoe/det/train.py", "./train.py"),
        ("/home/colleague/sets/a", "HOME/sets/a"),
        ("/scratch/jdoe/out  jdoe_run  by jdoe", "/scratch/USER/out  USER_run  by USER"),
        ("lost gpu-17.corp.example and gpu-17, not gpu-170", "lost HOST and HOST, not gpu-170"),
    ],
)
def test_homes_users_and_hosts_of_another_machine_are_replaced(text, kept):
    there = {"home": "/nfs/people/jdoe", "user": "jdoe", "host": "gpu-17.corp.example"}
    assert Scrubber([there], {Path("/nfs/people/jdoe/det"): "."}, Redactor())(text) == kept


def test_a_name_that_is_also_a_word_of_programs_is_replaced_only_in_paths_and_addresses():
    scrub = Scrubber([{"user": "max", "host": "worker"}], {}, Redactor())
    assert scrub("max(worker.loss) /scratch/max/a max@worker") == (
        "max(worker.loss) /scratch/USER/a USER@HOST"
    )
