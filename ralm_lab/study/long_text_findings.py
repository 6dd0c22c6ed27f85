"""The second paper's tables 1 to 4, from one run for each generator."""

from ralm_lab.report.page import Finding
from ralm_lab.report.tables import Table, member_table, selective_table
from ralm_lab.runs import Run
from ralm_lab.wording import figure


def long_text_findings(runs: dict[str, Run], ensemble: Run | None, methods: list[str]) -> list[Finding]:
    """The first of `methods` is the one that the penalised scores, the abstentions and the ensemble go by."""
    lead = methods[0]
    metrics = {name: run.metrics_by(lead) for name, run in runs.items()}
    correlations = [
        [
            method,
            *(figure(own["methods"][method], key, 2) for own in metrics.values() for key in ("pearson", "spearman")),
        ]
        for method in methods
    ]
    factuality = [
        [name, *(figure(own, key) for key in ("accuracy", "pfs")), figure(own["methods"][lead], "mean")]
        + [figure(own, key) for key in ("pus", "response_rate")]
        for name, own in metrics.items()
    ]
    selective = [[name, *row] for name, own in metrics.items() for row in selective_table(own).rows]
    columns = [f"{name}: {measure}" for name in runs for measure in ("Pearson", "Spearman")]
    penalised = ["Factuality", "Penalised factuality", "Uncertainty", "Penalised uncertainty", "Response rate"]
    tables = [
        Table("Correlation with factuality (more negative is better)", ["Method", *columns], correlations),
        Table(f"Factuality and uncertainty by {lead}", ["Generator", *penalised], factuality),
        Table(f"Declining by {lead}", ["Generator", "Declined", "Factuality", "Uncertainty"], selective),
    ]
    each = "; ".join(f"{figure(own['methods'][lead], 'pearson', 2)} for {name}" for name, own in metrics.items())
    findings = [Finding("Does uncertainty follow factuality?", f"The Pearson correlation of {lead} is {each}.", tables)]
    if ensemble:
        best = max(metrics, key=lambda name: metrics[name].get("pfs") or 0)
        verdict = (
            f"Taking the least uncertain answer gives a penalised factuality of {figure(ensemble.metrics, 'pfs')}. "
            f"The best single generator, {best}, has {figure(metrics[best], 'pfs')}."
        )
        findings.append(Finding("Does the ensemble help?", verdict, [member_table(ensemble.metrics)]))
    return findings
