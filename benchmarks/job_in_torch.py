"""The whole job as a PyTorch expert would script it for one known log of integers.

python benchmarks/job_in_torch.py FOLDER TEST

It trains jctr's default model, with Adam and Adagrad. The GPU counts the ids and holds the rows,
and a step is one CUDA graph.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import torch
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH, EPOCHS, DIM, MIN_COUNT, BUCKETS = 8192, 2, 16, 5, 64


def read(paths: list[Path]) -> dict[str, Tensor]:
    """Each file is sent to the device while the next is parsed."""
    names = paths[0].open().readline().split()
    options = {
        "parse_options": pyarrow.csv.ParseOptions(delimiter="\t"),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.int32())
        ),
    }

    def columns(path: Path) -> list[Tensor]:
        table = pyarrow.csv.read_csv(path, **options)
        return [torch.tensor(c.fill_null(-1).to_numpy(), device=DEVICE) for c in table.columns]

    with ThreadPoolExecutor(3) as pool:
        return dict(
            zip(names, map(torch.cat, zip(*pool.map(columns, paths), strict=True)), strict=True)
        )


def encode(columns: dict[str, Tensor], fitted_rows: int) -> tuple[Tensor, int]:
    """Each cell's row in one table, and how many rows that has."""
    fields, start = [], 0
    for name, values in columns.items():
        if name.startswith("I"):
            ordered = values[: min(fitted_rows, 1 << 20)].sort().values
            edges = ordered[:: max(len(ordered) // BUCKETS, 1)].unique()
            rows, size = torch.bucketize(values, edges, right=True, out_int32=True), len(edges) + 1
        else:
            distinct, place = values.unique(return_inverse=True)
            common = place[:fitted_rows].bincount(minlength=len(distinct)) >= MIN_COUNT
            rows, size = (common.cumsum(0) * common).int()[place], int(common.sum()) + 1
        fields.append(rows + start)
        start += size
    return torch.stack(fields, dim=1), start


class DeepFM:
    """A row of the table has an id's vector and then its first-order weight."""

    def __init__(self, rows: int, fields: int) -> None:
        self.table = nn.functional.pad(torch.rand(rows, DIM, device=DEVICE) * 0.02 - 0.01, (0, 1))
        self.sums = torch.zeros_like(self.table)
        self.squares = self.sums + torch.tensor([*[1e-4] * DIM, 1e-6], device=DEVICE)
        self.rates = torch.tensor([*[0.1] * DIM, 0.02], device=DEVICE)
        self.deep = nn.Sequential(
            nn.Linear(fields * DIM, 256),
            nn.ReLU(),
            nn.Linear(256, 128),
            nn.ReLU(),
            nn.Linear(128, 1),
        ).to(DEVICE)
        self.adam = torch.optim.Adam(
            self.deep.parameters(), fused=True, capturable=DEVICE == "cuda"
        )

    def logits(self, rows: Tensor) -> Tensor:
        vectors, linear = rows.split([DIM, 1], dim=2)
        with torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False):
            deep = self.deep(vectors.reshape(len(rows), -1))
        pairs = vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))
        return linear.sum((1, 2)) + pairs / 2 + deep.float().squeeze(1)

    def step(self, ids: Tensor, labels: Tensor) -> None:
        flat = ids.flatten().long()
        rows = self.table.index_select(0, flat).requires_grad_()
        logits = self.logits(rows.view(*ids.shape, -1))
        self.adam.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        self.adam.step()
        # Every copy of an id works out the same new row, so their writes may race.
        total = self.sums.index_add_(0, flat, rows.grad).index_select(0, flat)
        squares = self.squares.index_select(0, flat).addcmul_(total, total)
        self.squares.index_copy_(0, flat, squares)
        self.table.index_copy_(
            0, flat, rows.detach().addcmul_(total * squares.rsqrt(), -self.rates)
        )
        self.sums.index_fill_(0, flat, 0)


def captured(step: Callable[[], None]) -> Callable[[], None]:
    if DEVICE == "cpu":
        return step
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def auc(scores: Tensor, labels: Tensor) -> float:
    clicked = labels[scores.argsort()].double()
    return float(clicked @ (1 - clicked).cumsum(0) / (clicked.sum() * (1 - clicked).sum()))


def main(folder: str, test_file: str) -> None:
    train, test = read(sorted(Path(folder).iterdir())), read([Path(test_file)])
    count = len(train["label"])
    columns = {name: torch.cat([train.pop(name), values]) for name, values in test.items()}
    labels, trained = columns.pop("label").float(), count - min(count // 10, 1_000_000)
    ids, rows = encode(columns, trained)
    print(f"Rows: {trained:,}", flush=True)

    model, chosen = DeepFM(rows, len(columns)), torch.arange(BATCH, device=DEVICE)
    step = captured(lambda: model.step(ids[chosen], labels[chosen]))
    for epoch in range(EPOCHS):
        for batch in torch.randperm(trained, device=DEVICE)[trained % BATCH :].split(BATCH):
            chosen.copy_(batch)
            step()
        print(f"epoch {epoch + 1}  finite {bool(model.table.isfinite().all())}", flush=True)
    with torch.no_grad():
        scores = [model.logits(model.table[some.long()]) for some in ids[count:].split(1 << 16)]
    torch.save([model.table, model.squares, model.deep.state_dict()], "model.pt")
    print(f"test  AUC {auc(torch.cat(scores), labels[count:]):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
