"""A training process with RECORDS lists of its own, which leaks into a list.

large_heap.py RECORDS own|library      whose list it is
large_heap.py RECORDS peers            gives the CPU seconds of objgraph and pympler instead
"""

import json
import mimetypes
import sys
import time
from pathlib import Path

import torch

torch.set_num_threads(1)
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.AdamW(model.parameters())
records = [[] for _ in range(int(sys.argv[1]))]
kept = []
for _ in range(60):
    optimizer.zero_grad()
    model(torch.randn(8, 64)).sum().backward()
    optimizer.step()
    (mimetypes.knownfiles if sys.argv[2] == "library" else kept).append(torch.ones(50_000))
    time.sleep(0.01)

if sys.argv[2] == "peers":
    import objgraph
    from pympler import muppy, summary

    started = time.process_time()
    objgraph.growth()
    objgraph.find_backref_chain(kept[0], objgraph.is_proper_module)
    between = time.process_time()
    summary.summarize(muppy.get_objects())
    seconds = {"objgraph": between - started, "pympler": time.process_time() - between}
    Path("result.json").write_text(json.dumps(seconds))
