import pytest


@pytest.fixture(autouse=True)
def small_runs(monkeypatch):
    """Few samples and no compiler, which is enough for tiny models."""
    monkeypatch.setattr("edgellm.quant.calibration.ROUND_SAMPLES", 8)
    monkeypatch.setattr("edgellm.quant.calibration.HELD_OUT_SAMPLES", 2)
    monkeypatch.setenv("EDGELLM_ENGINE", "numpy")
