"""A small anchor-free detector."""

import json
from types import SimpleNamespace

__version__ = "0.3.1"

REQUIRED_SECTIONS = ("data", "model", "loss", "optim", "run")


def load_config(path):
    with open(path) as f:
        cfg = json.load(f, object_hook=lambda d: SimpleNamespace(**d))
    missing = [name for name in REQUIRED_SECTIONS if not hasattr(cfg, name)]
    if missing:
        raise ValueError(f"{path}: missing sections {missing}")
    return cfg
