"""Each of these fails when a library changes something private that jctr leans on."""

import subprocess

import jax
import jax.numpy as jnp
import numba
import numpy as np
import pytest

from jctr._util import _compat
from jctr.kernels import cache, dense, gather, launch
from jctr.routing.mesh import AXES, SHARDED, make_mesh
from tests import helpers


def test_numba_can_compile_without_counting_references():
    def allocate():
        return np.zeros(2)

    assert numba.njit(allocate)().tolist() == [0, 0]
    with pytest.raises(numba.TypingError):
        numba.njit(allocate, **_compat.NUMBA_WITHOUT_REFERENCE_COUNTS)()


def test_an_equation_tells_its_named_scopes_outermost_first():
    def scoped(x):
        with jax.named_scope("layer@a%2Fb"), jax.named_scope("cell@c"):
            x = jnp.sin(x)
        return jnp.cos(x)

    inside, outside = map(_compat.named_scopes, jax.make_jaxpr(scoped)(1.0).eqns)
    assert inside.index("layer@a%2Fb") < inside.index("cell@c")
    assert "@" not in outside


def test_an_equation_restores_the_mesh_that_it_was_traced_under():
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "x"), jax.P("x")
    sine = jax.shard_map(jax.lax.sin, mesh=mesh, in_specs=spec, out_specs=spec)
    (outer,) = jax.make_jaxpr(sine)(jnp.ones(2)).eqns
    with _compat.as_traced(outer.params["jaxpr"].eqns[0]):
        assert jax.sharding.get_abstract_mesh().manual_axes == ("x",)


@pytest.mark.parametrize("looped", [False, True])
def test_jax_doesnt_cache_a_collective_in_a_loop(looped, monkeypatch):
    def total(x):
        if looped:
            x = jax.lax.fori_loop(0, x.argmax(), lambda _, x: jax.lax.psum(x, AXES), x)
        return jax.lax.pmax(x, AXES)

    written = []
    monkeypatch.setattr("jax._src.lru_cache.LRUCache.get", lambda *_: None)
    monkeypatch.setattr("jax._src.lru_cache.LRUCache.put", lambda _, key, __: written.append(key))
    specs = {"in_specs": SHARDED, "out_specs": SHARDED, "check_vma": False}
    jax.jit(jax.shard_map(total, mesh=make_mesh(1, 2), **specs)).lower(np.ones(4)).compile()
    assert len(written) == (0 if looped else 1)


def test_jax_triton_compiles_through_the_cache(monkeypatch):
    if obstacle := launch.obstacle(90):
        pytest.skip(f"the kernels can't be compiled: {obstacle}")
    answers = []
    monkeypatch.setattr(cache, "remembered", lambda *a: answers.append(a[-1]()) or answers[-1])
    inputs = jnp.ones((9, 21)), jnp.zeros(4, int), None, jnp.ones((2, 2), int)
    pooled = jax.jit(lambda *inputs: gather.pool(*inputs, dtype="float32", capability=90))
    pooled.trace(*inputs).lower(lowering_platforms=("cuda",))
    (answer,) = answers
    assert any(".entry" in str(value) for value in answer.values())  # PTX


def test_jax_triton_starts_the_warps_that_a_gluon_kernel_adds(monkeypatch):
    if obstacle := launch.obstacle(90):
        pytest.skip(f"the kernels can't be compiled: {obstacle}")
    from jax._src.lib import gpu_triton

    made, kernel = [], gpu_triton.TritonKernel
    monkeypatch.setattr(gpu_triton, "TritonKernel", lambda *a: made.append(a[1]) or kernel(*a))
    x, bias = jnp.ones((24, 24), "float16"), jnp.ones(24)
    layer = jax.jit(lambda x: dense.activate(x, x, bias, tiling=dense.TILINGS[0]))
    layer.trace(x).lower(lowering_platforms=("cuda",))
    assert made == [12]  # two groups, and one more for the reader


def test_triton_can_be_kept_from_importing_torch(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "torch.py").write_text("print('imported')\nclass Tensor: pass")
    script = """
from jctr._util import _compat
from triton._C.libtriton import native_specialize_impl
from triton.backends.compiler import BaseBackend
_compat.start_triton_without_torch()
native_specialize_impl(BaseBackend, 1, False, False, False)
"""
    job = helpers.python("-c", script, cwd=tmp_path, stdout=subprocess.PIPE)
    assert (job.communicate()[0], job.returncode) == ("", 0)
