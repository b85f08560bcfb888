"""Noisy waves, cut into windows."""

import math

import torch
from torch.utils.data import DataLoader, Dataset


class Waves(Dataset):
    def __init__(self, series, window, channels):
        self.phases = torch.rand(series, 1, channels) * 2 * math.pi
        self.times = torch.arange(window + 1.0)[:, None] / 3

    def __len__(self):
        return len(self.phases)

    def __getitem__(self, index):
        wave = torch.sin(self.times + self.phases[index])
        return {"past": wave[:-1] + 0.05 * torch.randn_like(wave[:-1]), "next": wave[-1]}


def make_loader(series, window, channels, batch_size, workers):
    waves = Waves(series, window, channels)
    return DataLoader(waves, batch_size=batch_size, shuffle=True, num_workers=workers)
