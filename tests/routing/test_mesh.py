import jax
import pytest

import jctr
from jctr.routing import make_mesh


@pytest.mark.parametrize(
    ("nodes", "local", "shape"),
    [(None, None, (1, 8)), (2, None, (2, 4)), (None, 2, (1, 2)), (3, 2, (3, 2))],
)
def test_a_size_left_out_follows_from_the_devices(nodes, local, shape):
    mesh = make_mesh(nodes, local)
    assert (mesh.axis_names, mesh.devices.shape) == (("node", "local"), shape)
    assert list(mesh.devices.flat) == jax.devices()[: mesh.size]


@pytest.mark.parametrize(
    ("nodes", "local", "message"),
    [(3, 3, "takes 9 devices, and there are 8"), (0, None, "nodes=0"), (2, 1.5, "local=1.5")],
)
def test_impossible_meshes_are_refused(nodes, local, message):
    with pytest.raises(jctr.Error, match=message):
        make_mesh(nodes, local)
