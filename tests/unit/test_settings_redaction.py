"""Files of settings lose their secrets, and nothing else."""

import configparser
import json
from pathlib import Path

import pytest
import yaml

from leakrepro.redaction.known import in_files
from leakrepro.redaction.redactor import Redactor
from leakrepro.redaction.settings_files import SettingsFile, UnreadableSettings, tomllib


def redacted(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return SettingsFile(Path(name)).redacted(Redactor(["from-a-variable"]))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a:\n  b:\n    c: {pw: eel}\n", {"a": {"b": {"c": {"pw": "***"}}}}),
        ("passphrase: |\n  eel\n  pie\nlr: 1\n", {"passphrase": "***", "lr": 1}),
        ("token: >-\n  eel\n\nlr: 1", {"token": "***", "lr": 1}),
        ("secret: an eel\n  in a pie\nlr: 1", {"secret": "***", "lr": 1}),
        ("access_tokens:\n- eel\n- 'pie'\n", {"access_tokens": ["***", "***"]}),
        ("a: &x eel\npassword: *x\n", {"a": "***", "password": "***"}),
        ("password: 1234\ntoken: 12", {"password": "***", "token": 12}),
        ("credentials:\n  hub: eel\n  user: me", {"credentials": {"hub": "***", "user": "me"}}),
        ("env:\n- {name: A_TOKEN, value: eel}", {"env": [{"name": "A_TOKEN", "value": "***"}]}),
        ("args: [--pw, eel, -n, '2']", {"args": ["--pw", "***", "-n", "2"]}),
        ("db: pg://me:eel@db/a  # password: eel", {"db": "pg://***@db/a"}),
        ("db: Server=a;PWD=eel;N=1", {"db": "Server=a;PWD=***;N=1"}),
        ("é: é\r\nnote: from-a-variable\r\n", {"é": "é", "note": "***"}),
        ("\ufeffmap:\n  key: eel4pie2go\n", {"map": {"key": "***"}}),
    ],
)
def test_yaml_keeps_its_shape_and_its_lines(text, kept):
    result = redacted("a.yaml", text)
    assert yaml.safe_load(result) == kept
    assert "eel" not in result
    assert result.count("\n") == text.count("\n")


def test_the_usual_settings_of_training_stay_byte_for_byte():
    text = """\
defaults: [_self_, {data: mnist}]  # sorted by key
pad_token: <pad>
monitor_key: val/loss
keys: [input_ids, attention_mask]
max_tokens: 1000000
backward_pass: fused
api_key: ${oc.env:API_KEY}
password: ???
use_auth_token: false
revision: 0123456789abcdef0123456789abcdef01234567
shape: !!python/tuple [3, 224]
---
auth: null
"""
    assert redacted("a.yml", text) == text


def test_json_stays_json():
    values = {"a": [{"apiKey": 'e"el'}], "password": 123456, "note": "from-a-variable", "n": 1e-5}
    kept = {"a": [{"apiKey": "***"}], "password": "***", "note": "***", "n": 1e-5}
    for text in (json.dumps(values, indent="\t"), json.dumps(values, separators=(",", ":"))):
        assert json.loads(redacted("a.json", text)) == kept


def test_toml_stays_toml():
    text = """\
day = 2020-01-01
[db]  # pw = pie
password = 123456
hosts = [{url = "pg://me:eel@a/b"}]
[auth]
hub = '''
trout
salmon'''
"""
    result = redacted("a.toml", text)
    values = tomllib.loads(result)
    assert values["db"] == {"password": "***", "hosts": [{"url": "pg://***@a/b"}]}
    assert not any(word in result for word in ("pie", "trout", "salmon"))


def test_ini_stays_ini():
    result = redacted("a.ini", "[db]\npass = pie\npass: an eel\nport = 5\n[secrets]\nhub = trout\n")
    parser = configparser.ConfigParser(strict=False)
    parser.read_string(result)
    assert (dict(parser["db"]), parser["secrets"]["hub"]) == ({"pass": "***", "port": "5"}, "***")
    assert "pie" not in result


def test_gin_keeps_its_references():
    text = "log.api_key = 'swordfish'\nload.token = %TOKEN\n"
    assert redacted("a.gin", text) == text.replace("swordfish", "***")


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.yaml", "pw: [eel", "not valid YAML"),
        ("a.yaml", "[" * 5000, "not valid YAML"),
        ("a.toml", "pw = eel", "not valid TOML"),
        ("a.toml", 'pw = "\\u0065el"', "cannot be masked"),
        ("a.yaml", "pw: é".encode("latin-1"), "not UTF-8"),
        ("a.json", " " * 300_000, "over 256 KiB"),
    ],
    ids=range(6),
)
def test_a_file_whose_secrets_cannot_be_told_is_refused(name, text, reason):
    with pytest.raises(UnreadableSettings, match=reason):
        redacted(name, text)


def test_aliases_that_multiply_are_walked_once():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    text = "\n".join(["l0: &l0 [a]", *levels, "pw: eel"])
    assert redacted("a.yaml", text).endswith('pw: "***"')


def test_json_in_a_string_keeps_its_shape():
    text = """extra: '{"auth": {"s3": "eel"}, "data": {"s3": "pie"}}'"""
    extra = json.loads(yaml.safe_load(redacted("a.yaml", text))["extra"])
    assert extra == {"auth": {"s3": "***"}, "data": {"s3": "pie"}}


def test_a_vocabulary_may_number_any_word():
    text = json.dumps({"the": 1, "password": 120692, "secret": 113595})
    assert redacted("vocab.json", text) == text
    assert redacted("a.json", f'{{"word2id": {text}}}') == f'{{"word2id": {text}}}'
    assert "120692" not in redacted("db.json", text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("RUN.YAML", b"api_key: eel-pie-77"),
        ("run.ini", b"[hub]\rlr = 1\rapi_key = eel-pie-77\r"),
        ("run.cfg", b'api_key = "eel-pie-77"'),
        ("LOCAL.ENV", b"API_KEY=eel-pie-77"),
    ],
)
def test_a_secret_is_known_however_its_file_was_saved(name, content):
    Path(name).write_bytes(content)
    assert Redactor(in_files([Path(name)])).text("got eel-pie-77, lr 1") == "got ***, lr 1"
