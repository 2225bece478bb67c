import contextlib
import gc
import os
from pathlib import Path

import hypothesis
import jax
import pytest

from jctr import cli
from jctr.kernels import launch
from tests import helpers

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")
# Most of the tests' time is compiling, so all workers and the processes they start share programs.
for name, value in {
    "jax_compilation_cache_dir": str(Path(__file__).parents[1] / ".jax_cache"),
    "jax_persistent_cache_min_compile_time_secs": 0,
}.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

NO_DATA = "needs the Criteo, Avazu and Adult samples; set JCTR_DATA to their folder"


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", ())
    # With no published configs to read, their test has no cases.
    reasons = NO_DATA, "empty parameter set"
    if count := sum(any(r in str(report.longrepr) for r in reasons) for report in skipped):
        terminalreporter.section(f"NOT TESTED ON REAL DATA: {count} tests were skipped", red=True)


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


@contextlib.contextmanager
def _optimising(wanted):
    before = jax.config.read(name := "jax_disable_most_optimizations")
    jax.config.update(name, not wanted)
    yield
    jax.config.update(name, before)


@pytest.fixture
def quick_compiles():
    """Skips LLVM's optimisations, as `make test` does, for a test that mostly compiles."""
    with _optimising(False):
        yield


@pytest.fixture(autouse=True)
def _quick_steps_on_real_data(request):
    with _optimising(True) if "real_data" in request.fixturenames else contextlib.nullcontext():
        yield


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
        pytest.skip(NO_DATA)
    return helpers.DATA


@pytest.fixture
def command(capsys):
    """Runs `jctr`, and returns its exit status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return run
