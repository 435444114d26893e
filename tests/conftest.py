import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def test_data():
    """The folder of real embeddings, images and list files that may not be redistributed."""
    folder = os.environ.get("CCR_TEST_DATA")
    if not folder:
        pytest.skip("set CCR_TEST_DATA to the folder of real test data")
    return Path(folder).absolute()
