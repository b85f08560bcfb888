"""torchrun --nproc-per-node 2 -m forecast --config configs/small.json [--fixed]"""

import argparse
import json
from pathlib import Path

import torch.distributed as dist

from .data import make_loader
from .engine import Engine
from .models import build_model


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--fixed", action="store_true", help="detach what the meters keep")
    args = parser.parse_args()
    config = json.loads(args.config.read_text())

    dist.init_process_group("gloo")
    model = build_model(config["data"]["channels"], **config["model"])
    engine = Engine(model, config["optim"], detach=args.fixed)
    loader = make_loader(**config["data"])
    for epoch in range(config["epochs"]):
        engine.run_epoch(loader)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {engine.meters}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
