import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.kernels import cache, search


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shared = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    yield tmp_path / "jctr" / "compiled"
    jax.config.update("jax_compilation_cache_dir", shared)


def scaled(x, *, by):
    return x * by


def test_each_shape_is_timed_once_even_while_tracing(monkeypatch):
    races, times = [], search._times

    def second_wins(programs, shapes):
        races.append(times(programs, shapes))
        return [3, 1, 2]

    def best(x):
        return scaled(x, by=search.fastest(scaled, [x], "by", [5, 6, 7]))

    monkeypatch.setattr(search, "_times", second_wins)
    assert [jax.jit(best)(jnp.ones(4))[0], best(jnp.ones(4))[0], best(jnp.ones(2))[0]] == [6] * 3
    assert np.shape(races) == (2, 3)


def test_an_answer_is_worked_out_again_if_damaged_or_of_another_version(monkeypatch, folder):
    def asked(answer):
        return cache.remembered("times", "question", lambda: answer)

    assert [asked(1), asked(2)] == [1, 1]
    (file,) = folder.rglob("times/*")
    file.write_text("[")
    assert [asked(3), asked(4)] == [3, 3]
    file.write_text(file.read_text()[:-1] + "7")
    assert asked(6) == 6
    monkeypatch.setattr(cache, "_versions", lambda: "later")
    assert asked(5) == 5


def test_a_folder_that_can_t_be_written_is_no_error(folder, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    folder.parent.write_text("")
    cache.use_compilation_cache()
    assert not jax.config.jax_compilation_cache_dir
    assert cache.remembered("times", "question", lambda: 1) == 1
