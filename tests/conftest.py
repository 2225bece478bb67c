import gc
from pathlib import Path

import hypothesis
import jax
import pytest

from jctr import cli
from jctr.kernels import launch
from tests import helpers

jax.config.update("jax_num_cpu_devices", 8)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled kernel maps memory, and XLA crashes at Linux's limit of 65,530 mappings."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def quick_compiles():
    """Skips LLVM's optimisations, as `make test` does, for a slow test that mostly compiles."""
    before = jax.config.read(name := "jax_disable_most_optimizations")
    jax.config.update(name, True)
    yield
    jax.config.update(name, before)


@pytest.fixture(scope="session")
def gpu():
    """The compute capability of a GPU that runs the kernels."""
    capability = launch.cuda_capability(jax.devices()[0])
    if capability is None:
        pytest.skip("needs an NVIDIA GPU")
    if obstacle := launch.obstacle(capability):
        pytest.skip(f"the kernels can't run: {obstacle}")
    return capability


@pytest.fixture(scope="session")
def real_data():
    """The folder of public click logs, which the project may not redistribute."""
    if not (helpers.DATA / "criteo").is_dir():
        pytest.skip("needs the Criteo, Avazu and Adult samples; set JCTR_DATA to their folder")
    return helpers.DATA


@pytest.fixture
def command(capsys):
    """Runs `jctr`, and returns its exit status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return run
