"""Coloured rectangles on noise, with xyxy boxes in [0, 1]."""

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

PALETTE = np.array(
    [[0.9, 0.1, 0.1], [0.1, 0.9, 0.1], [0.1, 0.1, 0.9], [0.9, 0.9, 0.1]],
    dtype=np.float32,
)


def hflip(image, boxes):
    flipped = boxes.copy()
    flipped[:, 0] = 1.0 - boxes[:, 2]
    flipped[:, 2] = 1.0 - boxes[:, 0]
    return image[:, :, ::-1].copy(), flipped


class ShapesDataset(Dataset):
    def __init__(self, cfg, length, seed, augment):
        self.cfg = cfg
        self.length = length
        self.seed = seed
        self.augment = augment

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        rng = np.random.default_rng((self.seed, index))
        size = self.cfg.image_size
        image = rng.random((3, size, size), dtype=np.float32) * 0.2
        count = rng.integers(1, self.cfg.max_objects + 1)
        labels = rng.integers(0, self.cfg.num_classes, count)
        boxes = np.zeros((count, 4), dtype=np.float32)
        for i, label in enumerate(labels):
            w, h = rng.integers(size // 4, size // 2, 2)
            x, y = rng.integers(0, size - w), rng.integers(0, size - h)
            image[:, y : y + h, x : x + w] = PALETTE[label % len(PALETTE), :, None, None]
            boxes[i] = np.array([x, y, x + w, y + h]) / size
        if self.augment and np.random.rand() < 0.5:
            image, boxes = hflip(image, boxes)
        target = {"boxes": torch.from_numpy(boxes), "labels": torch.from_numpy(labels)}
        return torch.from_numpy(image), target


def collate(samples):
    images, targets = zip(*samples)
    return torch.stack(images), list(targets)


def build_loaders(cfg, seed):
    train_set = ShapesDataset(cfg, cfg.train_size, seed, augment=True)
    val_set = ShapesDataset(cfg, cfg.val_size, seed + 1, augment=False)
    train_loader = DataLoader(
        train_set,
        batch_size=cfg.batch_size,
        sampler=DistributedSampler(train_set, seed=seed),
        collate_fn=collate,
        drop_last=True,
    )
    val_loader = DataLoader(
        val_set,
        batch_size=cfg.batch_size,
        sampler=DistributedSampler(val_set, shuffle=False),
        collate_fn=collate,
    )
    return train_loader, val_loader


def cycle(loader):
    epoch = 0
    while True:
        loader.sampler.set_epoch(epoch)
        yield from loader
        epoch += 1
