"""Train the detector: torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train.py"""

import argparse
import logging
import math
import os
import tempfile
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from tinydet import load_config
from tinydet.callbacks import BatchPreview, DivergenceGuard, Hooks, ProgressLogger
from tinydet.checkpoint import Checkpointer, ModelEma, restore
from tinydet.data import build_loaders, cycle
from tinydet.model import DetectionLoss, Detector, box_iou, decode
from torch.nn.parallel import DistributedDataParallel


@dataclass
class TrainState:
    total_steps: int
    step: int = 0
    loss: float = 0.0
    lr: float = 0.0
    recall: float = 0.0
    images: torch.Tensor = None


def parse_args():
    here = os.path.dirname(os.path.abspath(__file__))
    parser = argparse.ArgumentParser(description="Train the detector")
    parser.add_argument("--config", default=os.path.join(here, "config.json"))
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--lr", type=float, help="override the configured rate")
    parser.add_argument("--resume", help="checkpoint to continue from")
    return parser.parse_args()


def learning_rate(cfg, step, total_steps):
    if step < cfg.warmup_steps:
        return cfg.lr * (step + 1) / cfg.warmup_steps
    progress = (step - cfg.warmup_steps) / max(1, total_steps - cfg.warmup_steps)
    return cfg.lr * 0.5 * (1 + math.cos(math.pi * progress))


@torch.no_grad()
def evaluate(model, loader):
    counts = torch.zeros(2)
    for images, targets in loader:
        for logits, boxes, target in zip(*model(images), targets):
            found, labels = decode(logits, boxes)
            overlaps = box_iou(target["boxes"], found) > 0.3
            same_class = target["labels"][:, None] == labels[None, :]
            counts[0] += (overlaps & same_class).any(1).sum()
            counts[1] += len(target["labels"])
    dist.all_reduce(counts)
    return (counts[0] / counts[1]).item()


def train(args, cfg, out_dir):
    rank = dist.get_rank()
    torch.manual_seed(cfg.seed)
    np.random.seed(cfg.seed + rank)
    train_loader, val_loader = build_loaders(cfg.data, cfg.seed)
    model = Detector(cfg.model, cfg.data.num_classes)
    ema = ModelEma(model, cfg.run.ema_decay)
    criterion = DetectionLoss(cfg.loss)
    optimizer = torch.optim.SGD(
        model.parameters(),
        lr=cfg.optim.lr,
        momentum=cfg.optim.momentum,
        weight_decay=cfg.optim.weight_decay,
    )
    state = TrainState(total_steps=args.steps)
    if args.resume:
        state.step = restore(args.resume, model, ema, optimizer)
    ddp = DistributedDataParallel(model)

    hooks = Hooks()
    hooks.attach(DivergenceGuard())
    if rank == 0:
        hooks.attach(ProgressLogger(out_dir, cfg.run.log_every))
        hooks.attach(BatchPreview(out_dir, cfg.run.preview_batches))
        hooks.attach(Checkpointer(out_dir, hooks, model, ema, optimizer, cfg.run))

    batches = cycle(train_loader)
    hooks.fire("train_start", state)
    try:
        while state.step < args.steps:
            state.images, targets = next(batches)
            state.lr = learning_rate(cfg.optim, state.step, args.steps)
            for group in optimizer.param_groups:
                group["lr"] = state.lr
            loss = sum(criterion(ddp(state.images), targets).values())
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), cfg.optim.clip_norm)
            optimizer.step()
            ema.update(model)
            state.step += 1
            state.loss = loss.item()
            hooks.fire("step_end", state)
            if state.step % cfg.run.eval_every == 0:
                state.recall = evaluate(ema.module, val_loader)
                hooks.fire("eval_end", state)
    except Exception:
        hooks.fire("failure", state)
        raise
    hooks.fire("train_end", state)


def main():
    args = parse_args()
    cfg = load_config(args.config)
    if args.lr is not None:
        cfg.optim.lr = args.lr
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    dist.init_process_group("gloo")
    try:
        with tempfile.TemporaryDirectory(prefix="tinydet-") as out_dir:
            train(args, cfg, out_dir)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
