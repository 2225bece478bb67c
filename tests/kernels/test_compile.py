"""Compiles the kernels for GPUs that needn't be here, inside the real training step."""

import dataclasses
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jctr
from jctr.hugectr import training
from jctr.kernels import cache, dense, fill, gather, interaction, launch, row_copy, row_update
from jctr.kv import index
from tests import helpers

TAGS = {"name": "tags", "separator": "|"}


def lowered_for_cuda(capability, **sections):
    return step_text(capability, helpers.config(**sections), train=helpers.clicks())


def step_text(capability, config, **splits):
    if launch.obstacle(capability):
        pytest.skip(f"the kernels can't be compiled: {launch.obstacle(capability)}")
    spec, data = jctr.prepare(config, **splits)
    layout = dataclasses.replace(spec.layout, kernel_capability=capability)
    spec = dataclasses.replace(spec, layout=layout, algorithm_search=False)
    state, batch = jctr.init.eval_shape(spec, jax.random.key(0)), next(data.batches("train"))
    return jctr.train_step.trace(spec, state, batch).lower(lowering_platforms=("cuda",)).as_text()


def launches(text):
    """The kernel calls. Of those that make one sum per row, only the last, which has one chunk."""
    calls = [line for line in text.splitlines() if "triton_kernel_call" in line]
    return [line for line in calls if not re.search(r"-> \(tensor<(?!2x)\d+xi32>", line)]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("compute", "optimizer", "dim"),
    [
        ("bfloat16", "sgd", 128),
        ("float32", "adam", 5),
        ("bfloat16", "adagrad", 130),
        ("float32", "ftrl", 16),
    ],
)
def test_every_kernel_compiles(capability, compute, optimizer, dim):
    text = lowered_for_cuda(
        capability,
        model={"name": "dlrm"},
        features={"categorical": ["user", TAGS]},
        embedding={"dim": dim, "optimizer": optimizer, "decay": int(optimizer != "sgd")},
        precision={"compute": compute},
    )
    assert len(launches(text)) == 4  # the pool, the interaction both ways, and the update


@pytest.mark.parametrize("capability", [80, 90])
def test_the_interaction_reads_the_table_and_nothing_else_of_its_size_is_made(capability):
    text = lowered_for_cuda(
        capability,
        model={"name": "dlrm"},
        embedding={"dim": 128, "optimizer": "sgd", "ids": "hash", "rows": 49_999},
        precision={"compute": "bfloat16"},
    )
    table = "tensor<100000x128xf32>"
    assert sum(table in line.rpartition(" -> ")[0] for line in launches(text)) == 3
    makers = re.findall(
        rf'= "?stablehlo\.(\w+).*(?:-> (?:\(.*)?|: ){table}\)?$', text, re.MULTILINE
    )
    assert makers == ["custom_call"]  # the update, which works in place


@pytest.mark.parametrize("route", ["flat", "rail", "three_hop"])
def test_the_sharded_step_compiles_with_kernels_in_each_shard(route):
    if jax.device_count() < 8:
        pytest.skip("needs eight devices")
    text = lowered_for_cuda(
        90,
        model={"name": "dlrm"},
        features={
            "categorical": [
                {"name": "user", "placement": "rows"},
                "item",
                TAGS | {"placement": "table"},
            ]
        },
        mesh={"nodes": 4, "local": 2, "route": route},
        precision={"compute": "bfloat16"},
    )
    # The pool, the interaction both ways, then each sum per row: the replicated
    # stack's sum and update, and the sharded one's source, relay and owner.
    assert len(launches(text)) == 3 + (4 if route == "flat" else 5)
    assert "all_to_all" in text


@pytest.mark.parametrize(("capability", "optimizer"), [(80, "adam"), (90, "sgd")])
def test_bfloat16_tables_compile(capability, optimizer):
    text = lowered_for_cuda(
        capability,
        model={"name": "dlrm"},
        features={"categorical": ["user", TAGS]},
        embedding={"dim": 128, "optimizer": optimizer, "dtype": "bfloat16"},
        precision={"compute": "bfloat16"},
    )
    assert len(launches(text)) == 4


@pytest.mark.parametrize("local", [1, 2])
def test_the_step_on_dynamic_tables_compiles(local):
    if jax.device_count() < local:
        pytest.skip("needs two devices")
    embedding = {"dim": 128, "optimizer": "sgd", "ids": "dynamic", "min_count": 2}
    text = lowered_for_cuda(90, model={"name": "dlrm"}, embedding=embedding, mesh={"local": local})
    static = lowered_for_cuda(
        90,
        model={"name": "dlrm"},
        embedding=embedding | {"ids": "hash", "placement": "rows"},
        mesh={"local": local},
    )
    assert text.count("triton_kernel_call") > static.count("triton_kernel_call")


@pytest.fixture
def compiled(monkeypatch):
    """What the compiler said of each kernel that the test lowers."""
    if obstacle := launch.obstacle(90):
        pytest.skip(f"the kernels can't be compiled: {obstacle}")
    for name in [name for name in sys.modules if name.startswith("jctr.kernels.triton.")]:
        monkeypatch.delitem(sys.modules, name)  # jax-triton keeps a function's code with it
    said = []
    monkeypatch.setattr(cache, "remembered", lambda *a: said.append(a[-1]()) or said[-1])
    return said


def each_kernel(capability):
    """Every kernel that is not Hopper's alone, with its largest tiles."""
    options = {"capability": capability}
    rows, slots, table = jnp.ones((64, 39, 160)), jnp.ones(2**16, int), jnp.ones((64, 160))
    keys = jnp.ones((len(slots), 2), jnp.uint32)

    def interact(rows):
        return interaction.interact(table, rows, level="TF32_TF32_F32_X3", **options).sum()

    gradients = row_update.Gradients(slots, slots, jnp.ones(len(slots)), table)
    return (
        jax.value_and_grad(interact)(rows),
        gather.pool(table, slots, None, jnp.ones((64, 2), int), dtype=table.dtype, **options),
        fill.fill_rows(table, slots, None, **options),
        row_copy.put_rows(table, slots[:64], table, **options),
        row_update.sum_rows(gradients, len(table), **options),
        index.admit(index.empty(4), keys, slots, strategy="lru", clock=keys[0], **options),
    )


@pytest.mark.parametrize(
    ("capability", "kibibytes"),
    helpers.sampled(
        *(NEWER := [(86, 99), (89, 99), (100, 227), (120, 99)]), (80, 163), (90, 227), usual=NEWER
    ),
)
def test_every_kernel_fits_the_card_s_shared_memory(compiled, capability, kibibytes):
    jax.jit(each_kernel, static_argnums=0).trace(capability).lower(lowering_platforms=("cuda",))
    files = Path(launch.__file__).parent.glob("triton/*.py")
    sources = (path for path in files if path.stem not in ("dense", "products"))
    names = {n for path in sources for n in re.findall(r"\ndef ([a-z]\w*)\(\n", path.read_text())}
    assert {kernel["name"] for kernel in compiled} == names
    assert max(kernel["shared_mem_bytes"] for kernel in compiled) <= 1024 * kibibytes


@pytest.mark.parametrize("tiling", dense.TILINGS)
def test_the_dense_kernels_fit_a_hopper_s_shared_memory(compiled, tiling):
    def both_ways(x, weights, bias):
        y, signs = dense.activate(x, weights, bias, tiling=tiling)
        return dense.pass_back(y, weights, signs, y, tiling=tiling)

    x, weights = (jax.ShapeDtypeStruct((n, 1024), "bfloat16") for n in (55_296, 1024))
    traced = jax.jit(both_ways).trace(x, weights, jax.ShapeDtypeStruct((1024,), "float32"))
    traced.lower(lowering_platforms=("cuda",))
    assert [kernel["shared_mem_bytes"] <= 227 * 1024 for kernel in compiled] == [True, True]


@pytest.mark.parametrize(("capability", "products"), [(80, 0), (90, 3)])
def test_a_wide_mlp_is_fused_on_hopper_alone(capability, products):
    text = lowered_for_cuda(
        capability,
        model={"name": "dcn", "hidden": [400, 300]},
        train={"batch_size": 8192},
        precision={"compute": "bfloat16"},
    )
    assert sum("x448xbf16>" in line for line in launches(text)) == products


def test_hugectr_s_own_dlrm_gets_the_fused_kernels(real_data, tmp_path):
    batch = 55_296
    changes = {"solver.batchsize": batch, "mesh.local": 1}
    for value, prefix in enumerate(["", "eval_"]):
        np.full((batch, 40), value, np.int32).tofile(records := tmp_path / f"{prefix}records.bin")
        changes[f"layers.0.{prefix}source"] = str(records)
        changes[f"layers.0.{prefix}num_samples"] = batch
    job = training.load(str(real_data / "hugectr-configs/v2.2/dlrm_fp16_64k.json"), changes)
    calls = launches(step_text(90, job.native))
    # The interaction both ways, and the update.
    assert sum("tensor<187767425x128xf32>" in line for line in calls) == 3
    # Seven layers forward, and backward all but the first of each MLP.
    assert len(calls) == 3 + 7 + 5


def test_an_older_gpu_gets_the_twins():
    assert "Ampere" in launch.obstacle(75)
