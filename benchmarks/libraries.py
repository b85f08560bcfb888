"""Scripts on well-known libraries: each clean, then with a leak put in."""

from __future__ import annotations

from collections.abc import Iterator

import leakrepro
from benchmarks.harness import Row, new_folder, workload
from leakrepro.units import size

# Each with the name that holds its leak, and a word of the line that makes it.
_SCRIPTS = {
    "trainer_finetune": ("Hugging Face `Trainer`, a kept view", "embeddings", "model("),
    "lightning_metrics": ("Lightning, a metric never reset", "auroc.preds", "auroc.update"),
    "compiled_model": ("`torch.compile`, kept logits", "history", "model(x)"),
}


def libraries() -> Iterator[Row]:
    for name, (what, holder, line) in _SCRIPTS.items():
        script = workload(name)
        clean, leaky = (leakrepro.run(script, args, out=new_folder()) for args in ([], ["--leak"]))
        told, is_right = leaky.verdict, False
        for finding in leaky.findings[:1]:
            told = f"{size(finding.per_step)} a step"
            for suspect in finding.suspects[:1]:
                told += f" in `{suspect.path}`"
                is_right = holder in (suspect.path or "") and line in str(suspect.origin)
        is_met = clean.exit_code == 0 and is_right
        yield Row(what, "clean; holder and line", f"{clean.verdict}; {told}", is_met)
