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
        'connect("Server=db;Pwd=topsecret;")',
        'db = {"pass": "hunter2"}',
        f'stripe.configure("{"sk_" + "live_" + "a1B2c3" * 4}")',
        'use("what-the-environment-holds")',
        'sys.argv[1:] = ["--lr", "1", "--store-token", "q1w2e3r4t5"]',
        'connect("dbname=runs password=swordfish user=me")',
        'log = dict(type="Hub", secrets=dict(store="correct-horse"))',
        'log = {"access_tokens": [None, "correct-horse"]}',
        """extra = '{"auth": {"store": "correct-horse"}}'""",
        "CLIENT_SECRET = '''correct-horse'''",
        'db.passphrase = "correct horse battery"',
        'PASSWORD = "it\'s{mine"',
        "é = 'é'  # password: swordfish",
        "# the api_key = q1w2e3r4t5 of last year",
    ],
)
@pytest.mark.parametrize("find", [Redactor.code_spans, Redactor.source_spans])
def test_a_secret_literal_is_found_on_its_line(line, find):
    code = f"import os\n{line}\nprint()\n"
    spans = find(Redactor(["what-the-environment-holds"]), code)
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
        'sys.argv[1:] = ["--store-token", "***", "--use-auth-token", "--lr", "1"]',
        'connect(f"dbname=runs password={password} user=me")',
        'log = dict(secrets=dict(store=os.environ["STORE_LOGIN_1"], user="somebody"))',
        'password = settings["database"]["password"]',
        'password = getpass("for the database")',
        'errors = {"password": "The password is too short"}',
        "# password: what the user typed",
        "# login(password=args.password2, token=token)",
        'MODELS = {"key": "Wav2Vec2ForAudioFrameClassification"}',
    ],
)
def test_the_usual_lines_of_training_code_are_no_secret(line):
    assert Redactor().code_spans(line) == Redactor().source_spans(line) == []


@pytest.mark.parametrize(
    "code",
    [
        'SECRET = """\n    {}\n"""',
        '\ufeffrun([\r\n    "--pw",  # é\r\n    "{}",\r\n])',
        'é, api_key = "\udce9", "{}"',
        'def connect(host="db", *, password="{}"): ...',
        'token = os.getenv("HUB") or "{}"',
        'log = Config(\n    credentials=Config(\n        # é\n        store="{}".strip()))',
        'print "not Python 3"\npassword = "{}"',
    ],
)
def test_a_whole_file_is_read_by_its_syntax(code):
    secret = code.format("correct-horse")
    assert {secret[a:b] for a, b in Redactor().source_spans(secret)} == {"correct-horse"}
    assert Redactor().source_spans(code.format("<yours>")) == []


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
