import dask
import pytest

pytest.register_assert_rewrite("search.oracle")


@pytest.fixture
def in_process():
    with dask.config.set(scheduler="synchronous", num_workers=8):
        yield
