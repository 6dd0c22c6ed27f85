"""Fits a calibrator to scored records whose quality is known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ralm.common.errors import UserError
from uq.calibration.calibrator import Calibrator, features, option_logprobs
from uq.calibration.guarantees import abstention_threshold, conformal_floor, rows_needed
from uq.estimators import methods
from uq.metrics import calibration_measures
from uq.records import Item, Record, softmax

_FOLDS = 5
_STRENGTHS = (0.01, 0.1, 1.0, 10.0)
# A signal that more rows than this lack would make the calibrator abstain on all of them.
_TOLERATED_GAPS = 0.02
# Sentence scores end at 1, so this keeps every sentence.
_NO_CEILING = 2.0


def fit_calibrator(records: Sequence[Record], binding: dict[str, Any], risk: float = 0.1) -> Calibrator:
    """An answer counts as right from quality 0.5 up."""
    if not 0 < risk < 1:
        raise UserError(f"The risk is an error rate between 0 and 1, not {risk}.")
    graded = [record for record in records if record.get("quality") is not None and not record.get("refused")]
    if not graded:
        raise UserError("No record has a gold answer or a quality, so there is nothing to calibrate against.")
    signals = _signals(graded)
    logged = [name for name in signals if name in methods() and methods()[name].range[0] == 0]
    rows = [
        (own, record["quality"] >= 0.5) for record in graded if (own := features(record["scores"], signals, logged))
    ]
    values, is_right = np.array([own for own, _ in rows]), np.array([right for _, right in rows], dtype=bool)
    _check_enough(is_right, risk)
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    search = GridSearchCV(pipeline, {"logisticregression__C": _STRENGTHS}, scoring="neg_log_loss", cv=folds)
    model = search.fit(values, is_right).best_estimator_
    # Each row's confidence comes from a fit without it: on its own rows the model would promise too much.
    confidences = cross_val_predict(model, values, is_right, cv=folds, method="predict_proba")[:, 1]
    threshold = abstention_threshold(confidences, is_right, risk)
    abstains = confidences < (np.inf if threshold is None else threshold)
    weights = model[1].coef_[0] / model[0].scale_
    return Calibrator(
        binding,
        signals,
        logged,
        weights.tolist(),
        float(model[1].intercept_[0] - weights @ model[0].mean_),
        risk,
        threshold,
        *_fit_answer_sets(graded, risk),
        *_fit_sentence_filter(graded, risk),
        measured=calibration_measures(confidences, is_right, abstains),
    )


def _signals(records: Sequence[Record]) -> list[str]:
    names = [
        name
        for name in records[0]["scores"]
        if np.mean([record["scores"].get(name) is None for record in records]) <= _TOLERATED_GAPS
    ]
    if not names:
        raise UserError("No method has scored these records. Their 'reasons' say why.")
    return [name for name in names if not name.startswith("paper-")] or names


def _check_enough(is_right: np.ndarray, risk: float) -> None:
    if len(is_right) < rows_needed(risk):
        raise UserError(
            f"A promise of at most {risk:.0%} errors needs at least {rows_needed(risk)} labelled rows even if all are "
            f"right, and in practice several times that. This run has {len(is_right)}."
        )
    if min(is_right.sum(), (~is_right).sum()) < _FOLDS:
        raise UserError(
            f"Calibration needs at least {_FOLDS} right and {_FOLDS} wrong answers. "
            f"This run has {is_right.sum()} and {(~is_right).sum()}."
        )


def _fit_answer_sets(records: Sequence[Record], risk: float) -> tuple[float | None, float | None]:
    """The temperature from every other row, and the floor from the rest, which the fit must not have seen."""
    rows = []
    for item in map(Item, records):
        if (logprobs := option_logprobs(item)) and item.gold:
            rows.append((np.array(list(logprobs.values())), np.isin(list(logprobs), item.gold)))
    if len(rows) < len(records):
        return None, None
    order = np.random.default_rng(0).permutation(len(rows))

    def gold_shares(places: np.ndarray, temperature: float) -> list[float]:
        chosen = (rows[place] for place in places)
        return [float(softmax(logprobs / temperature)[is_gold].max(initial=0)) for logprobs, is_gold in chosen]

    def loss(log_temperature: float) -> float:
        return -np.log(np.maximum(gold_shares(order[::2], np.exp(log_temperature)), 1e-300)).mean()

    temperature = float(np.exp(minimize_scalar(loss, bounds=(-3, 5), method="bounded").x))
    return temperature, max(0.0, conformal_floor(gold_shares(order[1::2], temperature), risk))


def _fit_sentence_filter(records: Sequence[Record], risk: float) -> tuple[str | None, float | None]:
    """Mohri and Hashimoto's rule: with probability 1 - risk, no sentence that is kept of an answer is wrong."""
    labelled = [own for record in records if (own := record.get("sentences")) and all("quality" in s for s in own)]
    method = next(iter(labelled[0][0]["scores"]), None) if labelled else None
    if method is None:
        return None, None
    surest_wrong = [
        min((s["scores"].get(method, _NO_CEILING) for s in own if s["quality"] < 1), default=_NO_CEILING)
        for own in labelled
    ]
    return method, max(0.0, conformal_floor(surest_wrong, risk))
