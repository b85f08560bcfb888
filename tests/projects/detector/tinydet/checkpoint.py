"""Weight averaging and checkpoints."""

import copy
import os
from functools import partial

import torch


class ModelEma:
    def __init__(self, model, decay):
        self.module = copy.deepcopy(model).eval().requires_grad_(False)
        self.decay = decay
        self.updates = 0

    @torch.no_grad()
    def update(self, model):
        self.updates += 1
        decay = min(self.decay, (1 + self.updates) / (10 + self.updates))
        for average, current in zip(self.module.parameters(), model.parameters()):
            average.lerp_(current, 1 - decay)


def cpu_state(module):
    return {k: v.detach().to("cpu", copy=True) for k, v in module.state_dict().items()}


class Checkpointer:
    def __init__(self, out_dir, hooks, model, ema, optimizer, cfg):
        self.out_dir = out_dir
        self.hooks = hooks
        self.model = model
        self.ema = ema
        self.optimizer = optimizer
        self.every = cfg.save_every
        self.keep_last = cfg.keep_last
        self.saved = []
        self.best = -1.0

    def write(self, name, payload, state):
        path = os.path.join(self.out_dir, name)
        torch.save({**payload, "step": state.step}, path + ".tmp")
        os.replace(path + ".tmp", path)
        return path

    def on_step_end(self, state):
        payload = {"model": cpu_state(self.model), "ema": cpu_state(self.ema.module)}
        # If the run dies, write out the last weights known to be good.
        self.hooks.on("failure", partial(self.write, "rescue.pt", payload))
        if state.step % self.every == 0:
            full = {**payload, "optimizer": self.optimizer.state_dict()}
            self.saved.append(self.write(f"step{state.step:06d}.pt", full, state))
            while len(self.saved) > self.keep_last:
                os.remove(self.saved.pop(0))

    def on_eval_end(self, state):
        if state.recall > self.best:
            self.best = state.recall
            self.write("best.pt", {"ema": cpu_state(self.ema.module)}, state)


def restore(path, model, ema, optimizer):
    payload = torch.load(path, map_location="cpu")
    model.load_state_dict(payload["model"])
    ema.module.load_state_dict(payload["ema"])
    ema.updates = payload["step"]
    if "optimizer" in payload:
        optimizer.load_state_dict(payload["optimizer"])
    return payload["step"]
