"""The first paper's two questions, under its printed equations and under ours."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ralm_lab.report.page import Finding
from ralm_lab.report.tables import Table
from ralm_lab.runs import Run
from ralm_lab.wording import ShownNumber, count, figure
from uq.metrics import difference, mean_measures, ranking_measures, with_intervals
from uq.summary import Outcome, graded

EQUATIONS = {"printed": ("paper-npe", "paper-se"), "ours": ("npe", "semantic-entropy")}
_METHODS = (*EQUATIONS["printed"], "paper-code-npe", *EQUATIONS["ours"])
# A bootstrap of fewer rows gives intervals that are far too narrow.
_FEWEST_FOR_AN_INTERVAL = 10

Pair = tuple[Outcome, Outcome]


def variant_findings(variants: list[str], runs: dict[str, list[Run]]) -> list[Finding]:
    """`runs` has for each benchmark the two variants' runs, over the same questions in the same order."""
    pairs = {name: list(zip(first.outcomes, second.outcomes, strict=True)) for name, (first, second) in runs.items()}
    return [_which_is_more_confident(variants, pairs), _right_against_wrong(variants, runs)]


def _compared(pairs: Sequence[Pair], method: str) -> list[ShownNumber]:
    """Both means, and the second minus the first with its paired interval."""
    scores = [[own.scores.get(method) for own in pair] for pair in pairs]
    first, second = np.array([own for own in scores if None not in own], float).reshape(-1, 2).T
    found: dict[str, Any] = {}
    if len(first):
        found = with_intervals(mean_measures(first=first, second=second, difference=second - first), len(first))
    means: dict[str, Any] = found | {"intervals": {}}
    interval = found if len(first) >= _FEWEST_FOR_AN_INTERVAL else means
    return [figure(means, "first"), figure(means, "second"), figure(interval, "difference")]


def _side(found: ShownNumber, below: str, above: str) -> str:
    low, high = found.interval or (0, 0)
    return below if high < 0 else above if low > 0 else "cannot tell"


def _which_is_more_confident(variants: list[str], pairs: dict[str, list[Pair]]) -> Finding:
    first, second = variants
    rows, winners = [], defaultdict(list)
    for benchmark, own in pairs.items():
        for method in _METHODS:
            cells = _compared(own, method)
            rows.append([benchmark, method, count(len(own)), *cells, winner := _side(cells[-1], second, first)])
            winners[method].append(f"{'neither clearly' if winner == 'cannot tell' else winner} on {benchmark}")
    header = ["Benchmark", "Method", "Questions", first, second, f"{second} minus {first}", "More confident"]
    tables = [Table("Mean uncertainty by benchmark", header, rows)]
    for benchmark, own in pairs.items():
        domains = defaultdict(list)
        for pair in own:
            domains[pair[0].category or pair[0].group or "all"].append(pair)
        for equations, methods in EQUATIONS.items():
            columns = [f"{method}: {column}" for method in methods for column in (first, second, "difference")]
            rows = [
                [domain, count(len(members)), *(cell for method in methods for cell in _compared(members, method))]
                for domain, members in sorted(domains.items())
            ]
            tables.append(Table(f"{benchmark} by domain, {equations}", ["Domain", "Questions", *columns], rows))
    verdict = (
        f"By the printed semantic entropy the more confident variant is {', '.join(winners['paper-se'])}. "
        f"By ours it is {', '.join(winners['semantic-entropy'])}."
    )
    return Finding("RQ1: which variant is more confident?", verdict, tables)


def _right_against_wrong(variants: list[str], runs: dict[str, list[Run]]) -> Finding:
    rows, gains, sides = [], [], defaultdict(list)
    for benchmark, own in runs.items():
        for variant, run in zip(variants, own, strict=True):
            for method in _METHODS:
                found = _wrong_minus_right(run.outcomes, method)
                means = [figure(found | {"intervals": {}}, key) for key in ("mean_right", "mean_wrong")]
                sides[method].append(side := _side(gap := figure(found, "gap"), "wrong", "right"))
                rows.append([benchmark, variant, method, *means, gap, figure(found, "auroc", 2), side])
            paired = [_auroc_gain(run.outcomes, *methods) for methods in zip(*EQUATIONS.values(), strict=True)]
            gains.append([benchmark, variant, figure(run.metrics, "accuracy"), *paired])

    def tally(method: str) -> str:
        own = sides[method]
        return f"when wrong in {own.count('wrong')} and when right in {own.count('right')}"

    verdict = (
        f"Of {len(gains)} runs, the printed semantic entropy makes the model look clearly more confident "
        f"{tally('paper-se')}. On the same answers, ours makes it look more confident {tally('semantic-entropy')}."
    )
    header = ["Benchmark", "Variant", "Method", "If right", "If wrong", "Wrong minus right", "AUROC", "Surer when"]
    tables = [
        Table("Mean uncertainty of right and wrong answers", header, rows),
        Table("AUROC, ours minus printed", ["Benchmark", "Variant", "Accuracy", "NPE", "Semantic entropy"], gains),
    ]
    return Finding("RQ2: is a model more confident when it is right?", verdict, tables)


def _wrong_minus_right(outcomes: Sequence[Outcome], method: str) -> dict[str, Any]:
    uncertainty, quality = graded(outcomes, method)
    if not len(quality):
        return {}
    ranking = ranking_measures(uncertainty, quality)

    def measures(counts: np.ndarray) -> dict[str, np.ndarray]:
        found = ranking(counts)
        return found | {"gap": found["mean_wrong"] - found["mean_right"]}

    return with_intervals(measures, len(quality))


def _auroc_gain(outcomes: Sequence[Outcome], printed: str, ours: str) -> ShownNumber:
    both = [own for own in outcomes if None not in (own.quality, own.scores.get(printed), own.scores.get(ours))]
    gain = both and difference(*(ranking_measures(*graded(both, method)) for method in (ours, printed)))
    return figure(with_intervals(gain, len(both)) if gain else {}, "auroc", 2)
