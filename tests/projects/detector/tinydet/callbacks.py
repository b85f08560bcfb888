"""Event hooks and the standard callbacks."""

import json
import logging
import os
import time
from collections import deque

import torch

log = logging.getLogger("tinydet")

EVENTS = ("train_start", "step_end", "eval_end", "failure", "train_end")


class Hooks:
    def __init__(self):
        self._handlers = {event: {} for event in EVENTS}

    def on(self, event, fn, key=None):
        """Subscribe to an event. Subscribing twice is a no-op."""
        if event not in self._handlers:
            raise KeyError(f"unknown event {event!r}")
        self._handlers[event][key or fn] = fn

    def attach(self, callback):
        for event in EVENTS:
            method = getattr(callback, f"on_{event}", None)
            if method is not None:
                self.on(event, method)

    def fire(self, event, state):
        for fn in list(self._handlers[event].values()):
            fn(state)


class ProgressLogger:
    def __init__(self, out_dir, every):
        self.path = os.path.join(out_dir, "losses.json")
        self.every = every
        self.losses = []
        self.started = None

    def on_train_start(self, state):
        self.started = time.perf_counter()
        log.info("training for %d steps", state.total_steps)

    def on_step_end(self, state):
        self.losses.append(state.loss)
        if state.step % self.every == 0:
            window = self.losses[-self.every :]
            mean = sum(window) / len(window)
            log.info("step %d loss %.4f lr %.5f", state.step, mean, state.lr)

    def on_eval_end(self, state):
        log.info("step %d recall@0.3 %.3f", state.step, state.recall)

    def on_train_end(self, state):
        with open(self.path, "w") as f:
            json.dump(self.losses, f)
        log.info("finished in %.1fs", time.perf_counter() - self.started)


class BatchPreview:
    """Writes a contact sheet of recent inputs after each evaluation."""

    def __init__(self, out_dir, batches):
        self.path = os.path.join(out_dir, "preview.pt")
        self.recent = deque(maxlen=batches)

    def on_step_end(self, state):
        self.recent.append(state.images.detach().clone())

    def on_eval_end(self, state):
        sheet = torch.cat(list(self.recent)).mul(255).to(torch.uint8)
        torch.save(sheet, self.path)


class DivergenceGuard:
    def __init__(self, limit=1e4):
        self.limit = limit

    def on_step_end(self, state):
        if not state.loss < self.limit:
            raise FloatingPointError(f"loss {state.loss} at step {state.step}")
