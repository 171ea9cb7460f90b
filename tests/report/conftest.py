import pytest

from tests.report import runs


@pytest.fixture(scope="session")
def gamed(tmp_path_factory):
    return runs.simulated(tmp_path_factory.mktemp("gamed"), "repetition", evolve=False)


@pytest.fixture(scope="session")
def repaired(tmp_path_factory):
    return runs.simulated(tmp_path_factory.mktemp("repaired"), "repetition", evolve=True)
