import json
import re
from types import SimpleNamespace

import pytest

from tests.report import runs


@pytest.fixture(scope="session")
def gamed(tmp_path_factory):
    return runs.simulated(tmp_path_factory.mktemp("gamed"), "repetition", evolve=False)


@pytest.fixture(scope="session")
def repaired(tmp_path_factory):
    return runs.simulated(tmp_path_factory.mktemp("repaired"), "repetition", evolve=True)


@pytest.fixture
def report(command, tmp_path):
    def make(folder, *flags):
        assert command("report", folder, "-o", tmp_path / "page.html", *flags).status == 0
        html, _, scripts = (tmp_path / "page.html").read_text("utf-8").partition('<script id="data"')
        data = json.loads(scripts.partition(">")[2].partition("</script>")[0])
        return SimpleNamespace(html=html, data=data, health=re.search(r'id="health".*?</section>', html, re.S)[0])

    return make
