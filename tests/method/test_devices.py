import pytest
import torch

from ccr_ray.method.devices import best_device


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where CUDA fails")
def test_a_gpu_that_is_listed_but_runs_no_kernel_gives_way_to_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert best_device.__wrapped__() == torch.device("cpu")
    assert "PyTorch cannot use this GPU" in caplog.text
