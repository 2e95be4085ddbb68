import numpy as np

from edgellm.grammar.reading import KNOTS, calibrated
from edgellm.simulator.sampling import ONE
from edgellm.training.calibration import Trial, calibrate


def test_an_overconfident_model_gets_the_share_of_its_answers_that_are_right():
    rng = np.random.default_rng(0)
    odds = rng.normal(1, 2, 4000)
    true, claimed = 1 / (1 + np.exp(-odds)), np.rint(ONE / (1 + np.exp(-2 * odds - 1))).astype(int)
    trials = [Trial(c, rng.random() < t, True) for c, t in zip(claimed, true, strict=True)]
    table, threshold = calibrate(trials)
    found = np.array([calibrated(each, table) for each in claimed.tolist()]) / ONE
    assert np.abs(found - true).mean() < 0.015 < 0.1 < np.abs(claimed / ONE - true).mean()
    assert threshold == round(0.67 * ONE)
    assert calibrate(trials + [Trial(60000, False, False)] * 100)[1] > threshold


def test_few_examples_give_no_certainty_and_none_leave_the_heads_probability():
    table, _ = calibrate([Trial(ONE, True, True)] * 5)
    assert 0.8 < table[-1] / ONE < 0.95 and list(table) == sorted(table)
    assert np.abs(np.array(calibrate([])[0]) - KNOTS).max() <= 4
