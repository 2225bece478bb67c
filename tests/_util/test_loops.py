from jctr._util.loops import compiled


def test_a_loop_runs_where_its_code_cannot_be_cached():
    exec("def double(x): return 2 * x", names := {})  # Numba has no folder for this either
    assert compiled(names["double"])(4) == 8
