import pytest


@pytest.fixture(params=["twin", pytest.param("kernel", marks=pytest.mark.gpu)])
def capability(request):
    """Runs a test on the XLA twin, and again on the Triton kernel if there is a GPU."""
    return None if request.param == "twin" else request.getfixturevalue("gpu")


@pytest.fixture
def hopper(gpu):
    if gpu != 90:
        pytest.skip("needs a Hopper GPU")
    return gpu
