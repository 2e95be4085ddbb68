"""From how the model did on held-out examples to its confidence table and its threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgellm.grammar.reading import KNOTS
from edgellm.simulator.sampling import ONE

_UNRELATED_SHARE = 0.15  # of what a device hears, whatever share the examples have
_MOST_WEIGHT = 10  # of one unrelated example, so that a few do not decide
_WORTH_ACTING = 2 / 3  # a wrong action costs twice what a right one gains
_THRESHOLDS = 0.5, 0.95
_STIFFNESS = 1.0  # pulls the curve towards the heads' own probability, when examples are few


class Trial(NamedTuple):
    probability: int  # the heads' own, in fixed point
    is_right: bool
    is_command: bool


def calibrate(trials: Sequence[Trial]) -> tuple[tuple[int, ...], int]:
    """The confidence at each knot, and the threshold."""
    n_unrelated = sum(not trial.is_command for trial in trials)
    weight = _UNRELATED_SHARE / (1 - _UNRELATED_SHARE) * (len(trials) / max(n_unrelated, 1) - 1)
    answered = [trial for trial in trials if trial.probability]
    table = _curve(answered, 1)
    in_use = _curve(answered, min(max(weight, 1), _MOST_WEIGHT))
    threshold = np.clip(np.interp(_WORTH_ACTING, in_use, table), *_THRESHOLDS)
    fixed = np.clip(np.rint(table * ONE), 1, ONE - 1).astype(int)
    return tuple(fixed.tolist()), round(round(float(threshold), 2) * ONE)


def _curve(trials: Sequence[Trial], unrelated_weight: float) -> NDArray[np.float64]:
    """Platt's scaling: a logistic fit to the log-odds, with targets short of certainty."""
    inputs = _terms([trial.probability for trial in trials])
    weights = np.array([1 if trial.is_command else unrelated_weight for trial in trials])
    right = np.array([trial.is_right for trial in trials], bool)
    wanted = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    line = prior = np.array([1.0, 0.0])
    for _ in range(200):  # Newton's method, in steps too short to overshoot
        fitted = _logistic(inputs @ line)
        slope = inputs.T @ (weights * (fitted - wanted)) + _STIFFNESS * (line - prior)
        bend = (inputs.T * weights * fitted * (1 - fitted)) @ inputs + _STIFFNESS * np.eye(2)
        step = np.linalg.solve(bend, slope)
        line = line - step / max(1, 10 * np.abs(step).max())
    return _logistic(_terms(KNOTS) @ [max(line[0], 0.1), line[1]])


def _terms(probabilities: Sequence[int]) -> NDArray[np.float64]:
    shares = np.clip(np.array(probabilities, float), 4, ONE - 4) / ONE
    return np.stack([np.log(shares / (1 - shares)), np.ones(len(shares))], axis=1)


def _logistic(odds: NDArray[np.float64]) -> NDArray[np.float64]:
    return 0.5 + 0.5 * np.tanh(odds / 2)
