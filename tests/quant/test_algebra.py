"""The products of calibration, in numpy and through torch. No test here has a GPU."""

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.quant import quantise
from edgellm.quant.algebra import NUMPY, TorchAlgebra
from tests.support import needs
from tests.support.models import layer, random_model, tiny


@pytest.mark.parametrize("make", [lambda: NUMPY, lambda: TorchAlgebra("cpu")])
def test_products_and_roots_in_blocks_match_numpys(make, monkeypatch):
    monkeypatch.setattr("edgellm.quant.algebra._BLOCK", 16)
    x = np.random.default_rng(0).standard_normal((90, 53), np.float32)
    algebra, total = make(), np.eye(53, dtype=np.float32)
    algebra.add_gram(total, x)
    wanted = np.eye(53) + x.T.astype(float) @ x
    np.testing.assert_allclose(total, wanted, atol=1e-4)
    np.testing.assert_allclose(algebra.cholesky(total), np.linalg.cholesky(wanted), atol=1e-4)


def test_calibration_through_torch_is_as_good(monkeypatch):
    needs.outside("torch")
    model, matmul, calls = random_model(tiny(layer())), TorchAlgebra.matmul, []
    usual = quantise(model, Options()).report["kl"]
    monkeypatch.setenv("EDGELLM_CALIBRATE_ON", "cpu")
    monkeypatch.setattr(TorchAlgebra, "matmul", lambda *given: calls.append(0) or matmul(*given))
    assert quantise(model, Options()).report["kl"] == pytest.approx(usual, rel=0.3)
    assert len(calls) > 50


def test_a_device_that_torch_lacks_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("EDGELLM_CALIBRATE_ON", "abacus")
    with pytest.raises(InputError, match="'abacus'.*EDGELLM_CALIBRATE_ON to numpy"):
        quantise(random_model(tiny(layer())), Options())
