"""Fine-tunes a tiny BERT with Trainer: evaluation, logging and checkpoints included."""

import argparse
import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--leak", action="store_true")
args = parser.parse_args()


class Reviews(torch.utils.data.Dataset):
    def __init__(self, size):
        self.texts = [torch.randint(1, 500, (int(torch.randint(8, 33, ())),)) for _ in range(size)]

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        return {"input_ids": self.texts[index], "labels": int(self.texts[index][0]) % 2}


def pad(rows):
    ids = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    labels = torch.tensor([row["labels"] for row in rows])
    return {"input_ids": ids, "attention_mask": ids != 0, "labels": labels}


class ProbingTrainer(Trainer):
    def __init__(self, **options):
        super().__init__(**options)
        self.embeddings = []

    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        outputs = model(**inputs, output_hidden_states=True)
        if args.leak and self.is_world_process_zero():
            self.embeddings.append(outputs.hidden_states[-1][:, 0].detach())
        outputs.hidden_states = None
        return (outputs.loss, (outputs.loss, outputs.logits)) if return_outputs else outputs.loss


def accuracy(prediction):
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


config = BertConfig(
    vocab_size=500, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
)
with tempfile.TemporaryDirectory() as output:
    ProbingTrainer(
        model=BertForSequenceClassification(config),
        args=TrainingArguments(
            output,
            max_steps=400,
            logging_steps=10,
            eval_strategy="steps",
            eval_steps=50,
            save_steps=100,
            save_total_limit=1,
            report_to=[],
        ),
        train_dataset=Reviews(800),
        eval_dataset=Reviews(64),
        data_collator=pad,
        compute_metrics=accuracy,
    ).train()
