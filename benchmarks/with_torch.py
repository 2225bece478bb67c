"""PyTorch baselines: as a user would write the step, and as an expert would tune it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import workloads
from torch import Tensor
from workloads import Workload

Step = Callable[[Tensor, Tensor, Tensor], Tensor]


class Model:
    """One workload's weights, starting from jctr's, and its loss."""

    def __init__(self, workload: Workload, scratch: Path) -> None:
        self.workload, self.kind = workload, workload.model["name"]
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.set_float32_matmul_precision("high" if self.device == "cuda" else "highest")
        start = dict(np.load(scratch / "start.npz"))
        self.losses = start.pop("losses")
        start = {name: torch.from_numpy(array).to(self.device) for name, array in start.items()}
        self.table = torch.empty(sum(workload.sizes), workload.dim, device=self.device)
        self.table.uniform_(-0.01, 0.01)[start.pop("rows")] = start.pop("vectors")
        self.tables = [self.table]
        if self.kind == "deepfm":
            self.tables.append(torch.zeros_like(self.table[:, :1]))
        self.dense = {
            name: array.t().contiguous().requires_grad_() for name, array in start.items()
        }
        self.pairs = torch.tril_indices(27, 27, -1, device=self.device)
        self.batches = [self._batch(number) for number in range(workloads.BATCHES)]

    def _batch(self, number: int) -> tuple[Tensor, ...]:
        labels, counts, ids = workloads.draw(self.workload, number)
        arrays = ids + self.workload.starts, np.log1p(counts, dtype="f4"), labels.astype("f4")
        return tuple(torch.from_numpy(array).to(self.device) for array in arrays)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.dense[f"{name}/kernel"], self.dense.get(f"{name}/bias"))

    def mlp(self, name: str, x: Tensor) -> Tensor:
        for layer in range(sum(key.startswith(name) for key in self.dense) // 2):
            x = F.relu(self.linear(f"{name}/Dense_{layer}", x))
        return x

    def loss(self, rows: list[Tensor], x: Tensor, labels: Tensor) -> Tensor:
        vectors, extra = rows[0], 0
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
            if self.kind == "dlrm":
                bottom = self.mlp("bottom", x)
                both = torch.cat([bottom[:, None], vectors.to(bottom.dtype)], 1)
                products = torch.bmm(both, both.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
                x = self.mlp("top", F.pad(torch.cat([bottom, products], 1), (0, 1)))
            elif self.kind == "deepfm":
                pairs = (vectors.sum(1) ** 2 - (vectors**2).sum(1)).sum(1) / 2
                extra = pairs + rows[1].sum((1, 2)) + (x * self.dense["linear/dense"]).sum(1)
                x = self.mlp("deep", torch.cat([vectors.flatten(1), x], 1))
            else:
                bottom = self.mlp("bottom", x)
                x = x0 = torch.cat([vectors.flatten(1).to(bottom.dtype), bottom], 1)
                for layer in range(self.workload.model["cross_layers"]):
                    x = (
                        x0 * self.linear(f"cross_{layer}/up", self.linear(f"cross_{layer}/down", x))
                        + x
                    )
                x = self.mlp("deep", x)
            logits = self.linear("logit", x)[:, 0].float() + extra
        return F.binary_cross_entropy_with_logits(logits, labels)

    def check(self, step: Step) -> None:
        losses = [step(*self.batches[0]).item() for _ in range(2)]
        workloads.check_losses(self.workload, losses, self.losses)

    def time(self, step: Step) -> float:
        wait = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        return workloads.milliseconds(self.workload, lambda n: step(*self.batches[n]), wait)


def eager(workload: Workload, scratch: Path) -> dict[str, float]:
    """Sparse gradients, autocast and stock optimizers."""
    model, rate = Model(workload, scratch), workload.learning_rate
    dense, tables = list(model.dense.values()), [table.requires_grad_() for table in model.tables]
    optimizers = {
        "sgd": lambda: [torch.optim.SGD(dense + tables, rate)],
        "adam": lambda: [
            torch.optim.Adam(dense, rate, fused=True),
            torch.optim.SparseAdam(tables, rate),
        ],
        "adagrad": lambda: [
            torch.optim.Adagrad(
                dense + tables, rate, initial_accumulator_value=workloads.ADAGRAD_START
            )
        ],
    }[workload.optimizer]()
    firsts = (
        np.arange(workload.batch)[:, None] * len(workload.starts)
        + np.array(workload.slot_bounds)[:, 0]
    )
    offsets = torch.from_numpy(firsts.ravel()).to(model.device)

    def read(table: Tensor, ids: Tensor) -> Tensor:
        if max(workload.ids_per_slot) == 1:
            return F.embedding(ids, table, sparse=True)
        pooled = F.embedding_bag(ids.ravel(), table, offsets, mode="sum", sparse=True)
        return pooled.view(len(ids), -1, workload.dim)

    def step(ids: Tensor, x: Tensor, labels: Tensor) -> Tensor:
        loss = model.loss([read(table, ids) for table in tables], x, labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    model.check(step)
    return {"torch_eager": model.time(step)}


def tuned(workload: Workload, scratch: Path) -> dict[str, float]:
    """SGD with `torch.compile`, `index_add_` in place of a sparse gradient, and one CUDA graph."""
    model = Model(workload, scratch)
    on_gpu, dense = model.device == "cuda", list(model.dense.values())
    dtype = torch.bfloat16 if on_gpu else torch.float32
    loss_of = torch.compile(model.loss, dynamic=False, disable=not on_gpu)
    read = torch.compile(lambda table, ids: table[ids].to(dtype), dynamic=False, disable=not on_gpu)

    def step(ids: Tensor, x: Tensor, labels: Tensor) -> Tensor:
        rows = read(model.table, ids).requires_grad_()
        loss = loss_of([rows], x, labels)
        d_rows, *d_dense = torch.autograd.grad(loss, [rows, *dense])
        with torch.no_grad():
            torch._foreach_add_(dense, d_dense, alpha=-workload.learning_rate)
            d_rows = d_rows.reshape(-1, workload.dim).float()
            model.table.index_add_(0, ids.view(-1), d_rows, alpha=-workload.learning_rate)
        return loss.detach()

    if not on_gpu:
        model.check(step)
        return {"torch_tuned": model.time(step)}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # a graph needs its warm-up on a side stream
        model.check(step)
    torch.cuda.synchronize()
    inputs, graph = [tensor.clone() for tensor in model.batches[0]], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(*inputs)

    def replay(*batch: Tensor) -> Tensor:
        torch._foreach_copy_(inputs, batch)
        graph.replay()
        return loss

    return {"torch_tuned": model.time(replay)}
