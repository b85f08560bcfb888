"""Each model is a module here, named in the config."""

import importlib


def build_model(channels, name, **options):
    return importlib.import_module(f"{__name__}.{name}").Model(channels, **options)
