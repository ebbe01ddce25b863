import os
import tempfile

import pytest
from hypothesis import settings

# Before JAX starts: one thread, as in a worker, so that results in this process match a worker's.
os.environ["PJRT_NPROC"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
if "KEELRL_CACHE" not in os.environ:
    CACHE = tempfile.TemporaryDirectory(prefix="keelrl-tests-")
    os.environ["KEELRL_CACHE"] = CACHE.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
