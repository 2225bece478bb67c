"""DeepFM on a Criteo log on the CPU: jctr against the same model in eager PyTorch.

python benchmarks/cpu.py FILE
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import results
import torch
from torch import nn

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout needn't be installed

import jctr

EPOCHS = 4
SETTINGS = {"data.holdout": 0, "train.epochs": EPOCHS, "model": "deepfm", "mesh.local": 1}


class DeepFM(nn.Module):
    """One table for all fields, with sparse gradients, which is PyTorch's quickest eager form."""

    def __init__(
        self, rows: int, fields: int, dim: int, dense: int, hidden: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.vectors = nn.Embedding(rows, dim, sparse=True)
        self.linear = nn.Embedding(rows, 1, sparse=True)
        nn.init.uniform_(self.vectors.weight, -0.01, 0.01)
        nn.init.zeros_(self.linear.weight)
        widths = [fields * dim + dense, *hidden]
        layers = [
            m for pair in zip(widths, hidden, strict=False) for m in (nn.Linear(*pair), nn.ReLU())
        ]
        self.deep, self.wide = nn.Sequential(*layers, nn.Linear(widths[-1], 1)), nn.Linear(dense, 1)

    def forward(self, keys: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        vectors = self.vectors(keys)
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True) / 2
        deep = self.deep(torch.cat([vectors.flatten(1), dense], 1))
        return (self.linear(keys).sum(1) + self.wide(dense) + pairs + deep)[:, 0]


def torch_rate(path: Path) -> float:
    """On batches that jctr has encoded beforehand."""
    spec, data = jctr.prepare("criteo", train=path, overrides=SETTINGS)
    stack = spec.layout.stacks[0]
    starts = np.array([placed.start for placed in stack.readers.values()])
    batches = [
        tuple(map(torch.tensor, (b.keys.clip(0) + starts, b.dense, b.labels, b.weights)))
        for b in data.batches("train")
    ]
    model = DeepFM(
        stack.shard_rows, len(starts), stack.like.dim, spec.dense_inputs, spec.model.hidden
    )
    optimizers = [
        torch.optim.Adagrad([model.vectors.weight, model.linear.weight], stack.like.optimizer.rate),
        torch.optim.AdamW([*model.deep.parameters(), *model.wide.parameters()], fused=True),
    ]
    rates = []
    for _ in range(EPOCHS):
        started = time.perf_counter()
        for keys, dense, labels, weights in batches:
            model.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                model(keys, dense), labels, weights
            ).backward()
            for optimizer in optimizers:
                optimizer.step()
        rates.append(len(batches) * data.batch_size / (time.perf_counter() - started))
    return statistics.median(rates[1:])


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("file", type=Path)
    path = (arguments := parser.parse_args()).file
    history = jctr.fit("criteo", train=path, overrides=SETTINGS).history
    own = statistics.median(record["samples_per_second"] for record in history[1:])
    figures = {"DeepFM": {"jctr": own, "Eager PyTorch": torch_rate(path)}}
    results.report("cpu", "Samples a second", figures, record=arguments.record)


if __name__ == "__main__":
    main()
