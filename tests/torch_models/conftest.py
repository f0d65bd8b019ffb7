import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_and_on_one_thread():
    """OpenMP's spinning barriers crawl when tests share cores. test_threads.py has the rest."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)
