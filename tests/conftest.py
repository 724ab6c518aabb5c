import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("kit")

from kit.driver import Driver, lacking  # noqa: E402
from kit.kubectl import Kubectl  # noqa: E402

from netlab.lab import state, teardown  # noqa: E402


@pytest.fixture(scope="session")
def machine():
    """A state folder of the tests' own, so that they never meet a user's lab."""
    if os.geteuid():
        lacking("needs root")
    folder = os.environ["NETLAB_STATE_DIR"] = tempfile.mkdtemp(prefix="netlab-tests-", dir="/run")
    os.environ.pop("NETLAB_LAB", None)
    yield Path(folder)
    for lab in state.labs():
        teardown.down(lab)
    shutil.rmtree(folder)


@pytest.fixture
def fresh(machine):
    """A lab that is not up yet."""
    with Driver() as lab:
        yield lab


@pytest.fixture(scope="session")
def kubernetes():
    """The real kubectl and control plane, which scripts/setup --dev puts beside netlab."""
    if not all(map(shutil.which, ("kubectl", "kube-apiserver", "etcd"))):
        lacking("needs kubectl, kube-apiserver and etcd on the PATH")


@pytest.fixture
def kubectl(kubernetes, fresh):
    """For the `fresh` lab, once it is up."""
    return Kubectl(fresh)


@pytest.fixture(scope="session")
def corpus():
    if "NETLAB_CORPUS" not in os.environ:
        lacking("NETLAB_CORPUS does not name the folder of public manifests")
    return Path(os.environ["NETLAB_CORPUS"])
