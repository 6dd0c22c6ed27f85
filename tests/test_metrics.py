from itertools import permutations

import numpy as np
import pytest
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import auc, f1_score, precision_recall_curve, roc_auc_score

import uq
from uq.metrics import precision_recall_measures, ranking_measures, selective_table, with_intervals


@pytest.mark.parametrize("seed", range(5))
def test_a_resample_equals_the_libraries_on_repeated_rows(seed):
    random = np.random.default_rng(seed)
    uncertainty, quality, counts = (
        random.integers(8, size=40) / 8,
        random.integers(5, size=40) / 4,
        random.integers(3, size=40),
    )
    found = ranking_measures(uncertainty, quality)(counts[None].astype(float))
    with np.errstate(invalid="ignore"):
        found |= precision_recall_measures(uncertainty, quality < 1, np.arange(40))(counts[None].astype(float))
    uncertainty, quality = uncertainty.repeat(counts), quality.repeat(counts)
    precision, recall, _ = precision_recall_curve(quality < 1, uncertainty)
    assert found["auroc"][0] == pytest.approx(roc_auc_score(quality < 0.5, uncertainty))
    assert found["pearson"][0] == pytest.approx(pearsonr(uncertainty, quality)[0])
    assert found["spearman"][0] == pytest.approx(spearmanr(uncertainty, quality)[0])
    assert found["auc_pr"][0] == pytest.approx(auc(recall, precision))


def test_ties_give_the_mean_over_all_row_orders():
    uncertainty, quality = np.array([0, 0, 1, 1, 1, 2.0]), np.array([1, 0, 1, 1, 0, 0.0])

    def area(order):
        return np.mean(quality[order].cumsum() / np.arange(1, 7))

    expected = np.mean([area(sorted(order, key=uncertainty.__getitem__)) for order in permutations(range(6))])
    found = with_intervals(ranking_measures(uncertainty, quality), 6)
    assert found["aurc"] == pytest.approx(1 - expected)
    assert found["prr"] == pytest.approx((expected - 0.5) / (area(np.argsort(-quality)) - 0.5))


def test_one_class_has_no_auroc():
    found = with_intervals(ranking_measures(np.arange(4.0), np.ones(4)), 4)
    assert (found["auroc"], found["prr"], found["mean_wrong"], found["mean_right"]) == (None, None, None, 1.5)


def test_accuracy_interval_is_near_the_normal_one():
    records = [
        {"answer": "x", "scores": {"msp": 0}, "default_method": "msp", "quality": float(n < 700)} for n in range(1000)
    ]
    assert uq.summarize(records)["intervals"]["accuracy"] == pytest.approx([0.6716, 0.7284], abs=0.005)


def test_label_f1_equals_scikit_learn():
    given, gold = "aabbcca", "abbbcaa"
    shared = {"scores": {"msp": 0}, "default_method": "msp", "decoding": "options"}
    summary = uq.summarize([{"answer": a, "gold": [g]} | shared for a, g in zip(given, gold, strict=True)])
    assert summary["f1"] == pytest.approx(f1_score(list(gold), list(given), average="macro"))
    assert summary["weighted_f1"] == pytest.approx(f1_score(list(gold), list(given), average="weighted"))


def test_selective_answering_drops_the_most_uncertain():
    table = selective_table(np.arange(20.0), np.array([1.0] * 18 + [0.0] * 2))
    assert [row["quality"] for row in table] == pytest.approx([0.9, 0.9, 18 / 19, 18 / 19, 1, 1, 1])
