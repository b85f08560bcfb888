"""All that the probe knows of each framework. An adapter runs once its framework is imported."""

from . import oneflow, torch

ADAPTERS = {"torch": torch.attach, "oneflow": oneflow.attach}
