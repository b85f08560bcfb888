"""Each loader worker grows by reading a large Python list that it shares with its rank.

Reading an object writes its reference count, so a forked worker copies every page that it reads.
RSS shows nothing, and the growth ends only when each worker has its own copy of the data. This
re-creates https://github.com/lyuwenyu/RT-DETR/pull/418.

    torchrun --nproc-per-node 2 dataloader_copy_on_access.py [--fixed]
"""

import argparse
import os

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

CASE = {
    "framework": "torch",
    "fidelity": "re-creation",
    "verdict": "leak",
    "ranks": None,
    "kind": "copy-on-access",
    "process": "worker",
}
BATCH, LENGTH = 64, 4000


class Documents(Dataset):
    def __init__(self, count, packed):
        texts = (b"%07d " % number * (LENGTH // 8) for number in range(count))
        self.texts = np.fromiter(texts, f"S{LENGTH}", count) if packed else list(texts)

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        return torch.tensor(list(self.texts[index][:8]))


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="keep the texts in one array")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

documents = Documents(args.steps * BATCH, packed=args.fixed)
loader = DataLoader(documents, BATCH, shuffle=True, num_workers=1, multiprocessing_context="fork")
model = nn.parallel.DistributedDataParallel(nn.EmbeddingBag(256, 16).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for tokens in loader:
    optimizer.zero_grad()
    model(tokens.to(device)).square().mean().backward()
    optimizer.step()

dist.destroy_process_group()
