"""The training loop."""

import torch
from torch.nn.parallel import DistributedDataParallel

from forecast import meters


class Engine:
    def __init__(self, model, optim, detach):
        self.model = DistributedDataParallel(model)
        self.optimizer = torch.optim.Adam(model.parameters(), **optim)
        self.meters = meters.Meters()
        self.detach = detach
        self.errors = []

    def run_epoch(self, loader):
        for batch in loader:
            self.train_on(batch["past"], batch["next"])
            self.measure_robustness(batch["past"], batch["next"])
        self.meters.update("worst", torch.stack(self.errors).max().item())
        self.errors.clear()

    def train_on(self, past, target):
        error = self.model(past) - target
        loss = error.square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.errors.append(error.detach().abs())
        self.meters.update("loss", loss.item())

    def measure_robustness(self, past, target):
        shaken = self.model.module(past + 0.2 * torch.randn_like(past))
        drift = (shaken - target).abs().mean()
        self.meters.update("drift", drift.detach() if self.detach else drift)
