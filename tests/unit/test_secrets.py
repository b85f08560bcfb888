import json
import shlex
import time
from pathlib import Path

import pytest

from leakrepro.probe.secrets.values import mask_arguments
from leakrepro.redaction.redactor import Redactor

# Put together here, so that no scanner takes this file for a spill.
HUB_TOKEN = "hf_" + "aB3" * 11
FORTY_HEX = "0123456789abcdef" * 2 + "01234567"


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("--token swordfish --lr 0.1", "--token *** --lr 0.1"),
        ("--hf-token=swordfish", "--hf-token=***"),
        ("--db_password 'two words'", "--db_password ***"),
        ("+logger.wandb.apiKey=swordfish epochs=3", "+logger.wandb.apiKey=*** epochs=3"),
        ("AWS_SECRET_ACCESS_KEY=a/b+c python", "AWS_SECRET_ACCESS_KEY=*** python"),
        (f"-t {HUB_TOKEN}", "-t ***"),
        (f"--key {FORTY_HEX}", "--key ***"),
        ("--data s3://me:swordfish@store/set", "--data s3://***@store/set"),
        ("--data 'https://store/set?v=1&sig=abc&x=2'", "--data https://store/set?v=1&sig=***&x=2"),
        ("""--log '{"api_key": "swordfish"}'""", """--log {"api_key": "***"}"""),
        ("--smtp-pass swordfish --pw=eel", "--smtp-pass *** --pw=***"),
        ("SOLVER.LR 0.1 HUB.ACCESS_TOKEN swordfish N 2", "SOLVER.LR 0.1 HUB.ACCESS_TOKEN *** N 2"),
        ("-H 'Authorization: Token swordfish'", "-H Authorization: Token ***"),
        ("-H 'X-Api-Key: swordfish'", "-H X-Api-Key: ***"),
        ("--db 'Host=a;Password={sword;fish};Port=1'", "--db Host=a;Password={***};Port=1"),
        ("--db 'host=a password=swordfish user=b'", "--db host=a password=*** user=b"),
        ("--db 'mysql://me:sw@rd/fi#sh@db/runs'", "--db mysql://***@db/runs"),
        ("--cache redis://:swordfish@box:6379/0", "--cache redis://***@box:6379/0"),
        ("--db 'me:swordfish@tcp(db)/runs'", "--db ***@tcp(db)/runs"),
        ("--repo https://x9y8z7w6v5@git.example/a", "--repo https://***@git.example/a"),
        ("--api-keys one two --lr 1", "--api-keys *** *** --lr 1"),
        ("-u me:swordfish tracker.key=q1w2e3r4t5", "-u *** tracker.key=***"),
        ("--password=swordfish --note=try-swordfish", "--password=*** --note=try-***"),
        ("-c 'python train.py --token swordfish -v'", "-c python train.py --token *** -v"),
    ],
)
def test_a_secret_argument_is_masked_and_its_neighbours_are_not(typed, kept):
    assert " ".join(mask_arguments(shlex.split(typed))) == kept


@pytest.mark.parametrize(
    "typed",
    [
        "--max-tokens 4096 --tokenizer gpt2 --pad_token '<pad>' --eos-token=end",
        "--use-auth-token --steps 5",
        "--use_auth_token True --token-file secrets/hub.txt --text-key caption",
        f"--revision {FORTY_HEX} --model meta-llama/Llama-2-70b-chat-hf",
        "--forward-pass fused --two_pass yes --pass 2 --sort_key length --key resnet50",
        "--auth-type basic --secret-name prod --password-file pw.txt --max_new_tokens 123456",
        "model@backbone=vit MODEL.WEIGHTS best.pt http://box:8080/a@b image:v1@sha256:ab",
        "--init tcp://127.0.0.1:29500 --out runs/task-resnet50-baseline-2026-12-25",
    ],
)
def test_the_usual_arguments_of_training_are_kept(typed):
    assert mask_arguments(shlex.split(typed)) == shlex.split(typed)


def test_an_argument_that_repeats_a_secret_variable_is_masked(monkeypatch):
    monkeypatch.setenv("STORE_PASS", "sword fish/1")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:tr0ut@db/runs")
    monkeypatch.setenv("PWD", str(Path.cwd()))
    typed = ["--login", "sword fish/1", "http://a/?q=sword%20fish%2F1", "tr0ut", str(Path.cwd())]
    assert mask_arguments(typed) == ["--login", "***", "http://a/?q=***", "***", str(Path.cwd())]


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ("no route to amqp://me:swordfish@mq/", "no route to amqp://***@mq/"),
        ("wrong password: swordfish", "wrong password: ***"),
        ("invalid key q1w2e3r4t5 given", "invalid key *** given"),
        ("{'client_secret': 'two words', 'n': 2}", "{'client_secret': '***', 'n': 2}"),
        (r'b"{\"token\": \"swordfish\"}"', r'b"{\"token\": \"***\"}"'),
        ("as " + "SG." + "a1" * 11 + "." + "b2" * 21 + "c", "as ***"),
        (
            '  File "a.py", line 1\n    f(token="swordfish", pw=args.pw)\nE: pw=eel',
            '  File "a.py", line 1\n    f(token="***", pw=args.pw)\nE: pw=***',
        ),
    ],
)
def test_a_secret_in_an_error_is_masked(printed, kept):
    assert Redactor().output(printed) == kept


@pytest.mark.parametrize(
    "printed",
    [
        "SyntaxError: unexpected token: foo",
        "KeyError: 'attention_mask'",
        'Missing key(s) in state_dict: "layer1.0.conv1.weight"',
        "the password is missing; max_tokens=4096, token=5",
        f"no file /cache/models/snapshots/{FORTY_HEX}/config.json",
        "CUDA out of memory. Tried to allocate 20.00 MiB in the backward pass: step 3",
    ],
)
def test_the_usual_errors_of_training_are_kept(printed):
    assert Redactor().output(printed) == printed


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ('{"secrets":{"s3":"eel"},"n":"pie"}', '{"secrets":{"s3":"***"},"n":"pie"}'),
        ('{"api_keys": ["eel", "cod"], "a": ["b"]}', '{"api_keys": ["***", "***"], "a": ["b"]}'),
        (r'"{\"auth\":{\"a\":{\"b\":\"eel\"}}}"', r'"{\"auth\":{\"a\":{\"b\":\"***\"}}}"'),
        ("{'creds': {'user': 'me', 's3': 'e]l'}}", "{'creds': {'user': 'me', 's3': '***'}}"),
        ("Run(auth=Auth(s3='eel'), n='pie')", "Run(auth=Auth(s3='***'), n='pie')"),
        ("+a={secrets:{s3:eel,size:5},n:[pie]}", "+a={secrets:{s3:***,size:5},n:[pie]}"),
        ('cut off: {"secrets": {"s3": "ee', 'cut off: {"secrets": {"s3": "***'),
        (
            "secrets:\n  s3: eel\n  n:\n  - cod\nm: pie",
            "secrets:\n  s3: ***\n  n:\n  - ***\nm: pie",
        ),
        ("{'keys': ['q1w2e3r4t5', 'input_ids']}", "{'keys': ['***', 'input_ids']}"),
        ("user=me password=a(b)[c]<d,e;f port=1", "user=me password=*** port=1"),
        ("N=1;Pwd=e(el;User Id=me", "N=1;Pwd=***;User Id=me"),
        ("Login(password=(e)el), n=1", "Login(password=***), n=1"),
        (r'{"password": "e\"el", "n": 1}', '{"password": "***", "n": 1}'),
        ("pg://me:e}e{l@db/a, pg://{u}:{p}@db/a", "pg://***@db/a, pg://{u}:{p}@db/a"),
        ("hr/eel@db:1521/a and org/model@main", "***@db:1521/a and org/model@main"),
        ("jdbc:oracle:thin:hr/eel@//db/a", "jdbc:oracle:thin:***@//db/a"),
        (
            "https://chat.example/api/webhooks/77/q1w2e3r4t5",
            "https://chat.example/api/webhooks/***",
        ),
        ("https://docs.example/webhooks/overview", "https://docs.example/webhooks/overview"),
        ("https://t.example/bot77:q1w2-e3r4t5/getMe", "https://t.example/bot***/getMe"),
    ],
)
def test_all_of_a_secret_is_masked_at_any_depth_and_nothing_beside_it(printed, kept):
    assert Redactor().output(printed) == kept
    assert mask_arguments(["--extra", printed]) == ["--extra", kept]


@pytest.mark.parametrize(
    ("name", "harmless", "secret"),
    [
        ("--model", "Data2VecAudio2ForFrameClassification", "Dk2VqcA8dioXbrF4meCwsZifq"),
        ("--model_key", "Llama3V8BForCausalLM", "Lq3V8BxorCzu"),
        ("--step_token", "4194304", "419430441943044"),
        ("--target-token", "deu_Latn", "correct-horse-battery"),
        ("--concept_token", "sculpture", "hunter2"),
        ("MODEL.GLOBAL_TOKEN", "avg", "q1w2e3r4t5"),
        ("--export-signature", "predict_images", "q1w2e3r4t5"),
        ("--metric-key", "top10recall", "xkq10rzcwl"),
        ("--tokens-in-all", "25000000k", "25kq00x0k"),
        ("--token", "50256", "avg"),
    ],
)
def test_under_an_ordinary_name_the_value_tells(name, harmless, secret):
    assert mask_arguments([name, harmless]) == [name, harmless]
    assert mask_arguments([name, secret]) == [name, "***"]


@pytest.mark.parametrize("name", ["QUEUE_TOKEN", "--slack-token", "service_token"])
def test_a_services_token_is_masked_however_plain(name):
    assert mask_arguments([name, "eel"]) == [name, "***"]


@pytest.mark.parametrize("show", [ascii, repr, json.dumps, lambda text: repr(text.encode())])
@pytest.mark.parametrize("around", ["{}", 'as "{}"'])
def test_a_known_value_is_found_however_it_is_escaped(show, around):
    secret, harmless = (show(around.format(one)) for one in ("trüffel'日本", "trüb'日本"))
    redactor = Redactor(["trüffel'日本"])
    assert "ffel" not in redactor.output(secret) + redactor.output(json.dumps(secret))
    assert redactor.output(harmless) == harmless


@pytest.mark.parametrize(
    "piece",
    ["pw=", "auth:[", 'auth={"', "a://b:", "://hook", "a/", "\\", "'", " ", "aB1", "key:\n "],
)
def test_a_long_line_takes_no_long_time(piece):
    text = piece * (50_000 // len(piece))
    start = time.process_time()
    Redactor().output(text), Redactor().code(text)
    assert time.process_time() - start < 3
