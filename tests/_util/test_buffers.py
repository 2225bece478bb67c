import numpy as np

from jctr._util import buffers


def test_a_block_is_used_again_but_never_while_any_view_of_it_is_left():
    def address(array):
        return array.ctypes.data

    buffers.release()
    first = buffers.empty((300, 400), np.int32)
    place, views = address(first), [first.T[::2].view(np.uint32), first.data]
    del first
    held = []
    while views:
        held.append(buffers.empty((120_000,), np.float32))
        views.pop()
    assert place not in map(address, held)
    assert address(buffers.empty((119_000,), np.float32)) == place
