import shlex

import pytest

from leakrepro.launch.secrets import mask_arguments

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
        "--init tcp://127.0.0.1:29500 --out runs/task-resnet50-baseline-2026-12-25",
    ],
)
def test_the_usual_arguments_of_training_are_kept(typed):
    assert mask_arguments(shlex.split(typed)) == shlex.split(typed)
