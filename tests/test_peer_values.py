"""Against the outputs of other toolkits on made-up inputs. Runs when RALM_PEER_VALUES names a file of them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import table_models
from scipy.special import softmax

import uq
from uq.estimators import graph
from uq.metrics import ranking_measures, with_intervals

pytestmark = pytest.mark.skipif("RALM_PEER_VALUES" not in os.environ, reason="RALM_PEER_VALUES is not set")


def case(name):
    found = next(
        own for own in json.loads(Path(os.environ["RALM_PEER_VALUES"]).read_text())["cases"] if own["id"] == name
    )
    return found["inputs"], {peer.split()[0]: values for peer, values in found["outputs"].items()}


def check(responses, expected, nli=None, tolerance=1e-8):
    [record] = uq.score([{"answer": responses[0], "samples": responses[1:]}], list(expected), table_models(nli))
    assert record["scores"] == pytest.approx(expected, abs=tolerance)
    return record


@pytest.mark.parametrize("name", ["entropy_distinct", "entropy_duplicates"])
def test_entropies(name):
    inputs, peers = case(name)
    cluster = dict(zip(inputs["texts"], inputs["cluster_ids"], strict=True))
    responses = [{"text": t, "logprobs": own} for t, own in zip(inputs["texts"], inputs["token_logprobs"], strict=True)]
    expected = {
        "msp": peers["lm-polygraph"]["msp"],
        "pe": peers["lm-polygraph"]["mcse"],
        "mcse": peers["lm-polygraph"]["mcse"],
        "npe": peers["lm-polygraph"]["mcnse"],
        "semantic-entropy": peers["jlko/semantic_uncertainty"]["se_nature"],
        "discrete-semantic-entropy": peers["jlko/semantic_uncertainty"]["se_discrete"],
        "paper-code-npe": peers["pnnl/EXPERT2"]["normalised_entropy_before_rescaling"],
    }

    def nli(premise, hypothesis):
        return (1, 0, 0) if cluster[premise] == cluster[hypothesis] else (0, 0, 1)

    check(responses, expected, nli)
    if name == "entropy_distinct":
        check(
            responses, {"paper-se": peers["lorenzkuhn/semantic_uncertainty"]["se_unnormalised_plus_5"] - 5}, nli, 1e-5
        )


@pytest.mark.parametrize("name", ["graph_two_groups", "graph_non_transitive"])
def test_graphs(name):
    inputs, peers = case(name)
    entail, contradict, polygraph = np.array(inputs["entail"]), np.array(inputs["contradict"]), peers["lm-polygraph"]

    def nli(premise, hypothesis):
        at = int(premise), int(hypothesis)
        return entail[at], 1 - entail[at] - contradict[at], contradict[at]

    expected = {"kle": polygraph["kle"], "num-sets": len(set(polygraph["cluster_ids"]))}
    assert check(list("0123"), expected, nli)["clusters"] == polygraph["cluster_ids"]
    check(list("0123"), {"eigv": peers["zlin7/UQ-NLG"]["eigv_agreement_w_T1"]}, nli, 1e-5)
    # LM-Polygraph asks the model whether a text entails itself, so it is given its own diagonal.
    for function, key in [(graph.eigenvalue_sum, "eigv"), (graph.degree, "deg"), (graph.eccentricity, "ecc")]:
        assert function((entail + entail.T) / 2) == pytest.approx(polygraph[f"{key}_entail"], abs=1e-8)


def test_lexical():
    inputs, peers = case("lexical")
    check(inputs["texts"], {"lexsim": peers["lm-polygraph"]["lexsim_rougeL"]})


def test_luq():
    inputs, peers = case("luq_sentences")
    table = {(own["premise"], own["hypothesis"]): softmax(own["logits"][::-1]) for own in inputs["logits"]}
    responses = [{"text": " ".join(own), "sentences": own, "facts": own} for own in inputs["responses"]]
    derived, sentences = peers["derived"], peers["selfcheckgpt"]["per_sentence"]
    expected = {
        "selfcheck-nli": np.mean(sentences),
        "luq": derived["luq"],
        "luq-pair": derived["luq_pair"],
        "luq-atomic": derived["luq"],
    }
    record = check(responses, expected, lambda *pair: table[pair])
    assert [sentence["uncertainty"] for sentence in record["sentences"]] == pytest.approx(sentences, abs=1e-8)


def test_later_estimators():
    inputs, peers = case("later_estimators")
    answer = {"text": "answer", "logprobs": inputs["main_token_logprobs"], "entropies": inputs["main_token_entropy"]}
    responses = [answer, *({"text": str(n), "logprobs": own} for n, own in enumerate(inputs["sample_token_logprobs"]))]

    def nli(*pair):
        sample = int(min(pair))
        neutral, contradict = inputs["main_to_sample_neutral"][sample], inputs["main_to_sample_contradict"][sample]
        return inputs["main_to_sample_similarity"][sample], neutral, contradict

    names = {"cocoa": "cocoa_msp", "semantic-density": "semantic_density", "token-entropy": "mean_token_entropy"}
    check(responses, {ours: peers["lm-polygraph"][theirs] for ours, theirs in names.items()}, nli)


def test_metrics():
    inputs, peers = case("metrics")
    found, expected = with_intervals(ranking_measures(*map(np.array, inputs.values())), 10), peers["lm-polygraph"]
    assert found["auroc"] == pytest.approx(expected["auroc_error_positive"], abs=1e-8)
    assert found["aurc"] == pytest.approx(expected["aurc"], abs=1e-8)
    assert found["prr"] == pytest.approx(expected["max_rejection_1.0"]["prr_with_exact_random_derived"], abs=1e-8)
