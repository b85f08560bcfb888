"""A Lightning classifier with torchmetrics, validation, a logger and checkpoints."""

import argparse
import tempfile

import lightning as L
import torch
import torchmetrics
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--leak", action="store_true")
args = parser.parse_args()


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
        )
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)
        self.auroc = torchmetrics.AUROC("multiclass", num_classes=10)
        self.val_auroc = torchmetrics.AUROC("multiclass", num_classes=10)

    def training_step(self, batch, index):
        x, y = batch
        logits = self.net(x)
        loss = torch.nn.functional.cross_entropy(logits, y)
        self.accuracy(logits, y)
        self.auroc.update(logits.detach(), y)
        self.log_dict({"loss": loss, "accuracy": self.accuracy}, on_epoch=True, prog_bar=True)
        return loss

    def on_train_epoch_end(self):
        self.log("auroc", self.auroc.compute())
        if not args.leak:
            self.auroc.reset()

    def validation_step(self, batch, index):
        x, y = batch
        self.val_auroc.update(self.net(x), y)
        self.log("val_auroc", self.val_auroc)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


def loader(size, **options):
    data = TensorDataset(torch.randn(size, 32), torch.randint(10, (size,)))
    return DataLoader(data, batch_size=64, **options)


with tempfile.TemporaryDirectory() as output:
    trainer = L.Trainer(max_epochs=10, devices=1, default_root_dir=output)
    trainer.fit(Classifier(), loader(3200, shuffle=True), loader(256))
