"""The private names of PyTorch and Numba that the sparse trainer uses are still there."""

import numba
import torch

from ccr_ray.method.trainers.sparse import numba_internals, torch_internals


def test_onednns_product_is_where_it_was():
    assert torch.backends.mkldnn.is_available() == torch_internals.HAS_ONEDNN_PRODUCT
    x, rows = torch.rand(2, 5, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch_internals.float32_product(x, rows), x @ rows.T)


def test_numba_still_takes_the_options_of_an_inner_kernel():
    inner = numba.njit(**numba_internals.BARE)(lambda x: x + 1)
    assert numba.njit(lambda x: inner(x))(1) == 2
    assert (numba_internals.ONLY_PRANGE.prange, numba_internals.ONLY_PRANGE.numpy) == (True, False)
