"""A compiled model, with a last batch of another size and an evaluation between epochs."""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--leak", action="store_true")
args = parser.parse_args()

net = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 10))
optimizer = torch.optim.AdamW(net.parameters(), 1e-3)
model = torch.compile(net)
data = torch.utils.data.TensorDataset(torch.randn(3210, 64), torch.randint(10, (3210,)))
history = []

for epoch in range(10):
    for x, y in torch.utils.data.DataLoader(data, batch_size=64, shuffle=True):
        logits = model(x)
        loss = torch.nn.functional.cross_entropy(logits, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(logits if args.leak else loss.item())
    with torch.no_grad():
        print(epoch, (model(data.tensors[0][:500]).argmax(1) == data.tensors[1][:500]).sum())
