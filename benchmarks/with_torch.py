"""PyTorch baselines: as a user would write the step, and as an expert would tune it."""

import os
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
                    low_rank = self.linear(f"cross_{layer}/down", x)
                    x = x0 * self.linear(f"cross_{layer}/up", low_rank) + x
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


Update = Callable[[Tensor, list[Tensor], list[Tensor]], None]
"""Takes a batch's ids, and the gradients of its rows and of the dense weights."""


def _sgd(model: Model) -> Update:
    workload, dense = model.workload, list(model.dense.values())

    def update(ids: Tensor, d_rows: list[Tensor], d_dense: list[Tensor]) -> None:
        torch._foreach_add_(dense, d_dense, alpha=-workload.learning_rate)
        flat = d_rows[0].reshape(-1, workload.dim).float()
        model.table.index_add_(0, ids.view(-1), flat, alpha=-workload.learning_rate)

    return update


def _adaptive(model: Model) -> Update:
    """Adam or Adagrad: one compiled function for the dense weights, and Triton for the rows."""
    if model.device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    from torch_rows import RowOptimizer

    workload, dense = model.workload, list(model.dense.values())
    adam = workload.optimizer == "adam"
    start = 0 if adam else workloads.ADAGRAD_START
    tables = [RowOptimizer(table, adam=adam, start=start) for table in model.tables]
    means, squares = ([torch.full_like(each, x) for each in dense] for x in (0, start))
    slots = np.arange(workload.batch * len(workload.sizes)).reshape(workload.batch, -1)
    sources = torch.from_numpy(slots.repeat(workload.ids_per_slot, 1).ravel()).to(model.device)
    count = torch.zeros((), device=model.device)

    @torch.compile(dynamic=False, disable=model.device == "cpu")
    def move_dense(gradients: list[Tensor]) -> Tensor:
        count.add_(1)
        root = (1 - 0.999**count).sqrt() if adam else torch.ones_like(count)
        rate = workload.learning_rate * root / (1 - 0.9**count if adam else 1)
        if adam:
            torch._foreach_lerp_(means, gradients, 0.1)
            torch._foreach_mul_(squares, 0.999)
        torch._foreach_addcmul_(squares, gradients, gradients, 0.001 if adam else 1)
        roots = torch._foreach_add(torch._foreach_sqrt(squares), 1e-8)
        changes = torch._foreach_div(means if adam else gradients, roots)
        torch._foreach_sub_(dense, torch._foreach_mul(changes, rate))
        return torch.stack([rate, 1e-8 * root])

    def update(ids: Tensor, d_rows: list[Tensor], d_dense: list[Tensor]) -> None:
        scalars = move_dense(d_dense)
        for table, own in zip(tables, d_rows, strict=True):
            table.step(ids.view(-1), sources, own.contiguous(), scalars)

    return update


def tuned(workload: Workload, scratch: Path) -> dict[str, float]:
    """`torch.compile`, updates in place of sparse gradients, and one CUDA graph."""
    model = Model(workload, scratch)
    on_gpu, dense = model.device == "cuda", list(model.dense.values())
    dtypes = torch.bfloat16 if on_gpu else torch.float32, torch.float32
    update = _sgd(model) if workload.optimizer == "sgd" else _adaptive(model)
    loss_of = torch.compile(model.loss, dynamic=False, disable=not on_gpu)
    bounds = workload.slot_bounds

    @torch.compile(dynamic=False, disable=not on_gpu)
    def read(tables: list[Tensor], ids: Tensor) -> list[Tensor]:
        if max(workload.ids_per_slot) == 1:
            return [table[ids].to(dtype) for table, dtype in zip(tables, dtypes, strict=False)]
        sums = [tables[0][ids[:, start:stop]].sum(1) for start, stop in bounds]
        return [torch.stack(sums, 1).to(dtypes[0])]

    def step(ids: Tensor, x: Tensor, labels: Tensor) -> Tensor:
        rows = [each.requires_grad_() for each in read(model.tables, ids)]
        loss = loss_of(rows, x, labels)
        gradients = list(torch.autograd.grad(loss, [*rows, *dense]))
        with torch.no_grad():
            update(ids, gradients[: len(rows)], gradients[len(rows) :])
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
