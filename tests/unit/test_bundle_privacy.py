from pathlib import Path

import pytest

from leakrepro.bundle.literals import secret_lines
from leakrepro.bundle.privacy import Scrubber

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
        'use("what-the-environment-holds")',
    ],
)
def test_a_secret_literal_is_found_on_its_line(line, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "what-the-environment-holds")
    assert secret_lines(f"import os\n{line}\nprint()\n", is_python=True) == [2]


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
        'sorted(rows, key="validation_loss")',
    ],
)
def test_the_usual_lines_of_training_code_are_no_secret(line):
    assert secret_lines(line, is_python=True) == []


def test_a_setting_needs_no_quotes_to_be_a_secret():
    text = "lr: 0.1\nwandb:\n  api_key: correct-horse\n  token: ${oc.env:TOKEN}\n"
    assert secret_lines(text, is_python=False) == [3]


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
    assert Scrubber([there], {Path("/nfs/people/jdoe/det"): "."})(text) == kept


def test_a_name_that_is_also_a_word_of_programs_is_replaced_only_in_paths_and_addresses():
    scrub = Scrubber([{"user": "max", "host": "worker"}], {})
    assert scrub("max(worker.loss) /scratch/max/a max@worker") == (
        "max(worker.loss) /scratch/USER/a USER@HOST"
    )
