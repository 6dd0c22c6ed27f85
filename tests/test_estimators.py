"""Estimators against cases worked by hand."""

from math import exp, log

import numpy as np
import pytest
from helpers import table_models
from hypothesis import given
from hypothesis import strategies as st

import uq
from ralm import TextEncoder, UserError
from ralm.common.digests import derive_seed
from uq.estimators.lexical import rouge_l
from uq.records import Response
from uq.refusals import is_refusal

YES, NEITHER, NO = (0.9, 0.05, 0.05), (0.1, 0.8, 0.1), (0.05, 0.05, 0.9)


def response(text, *probabilities):
    return {"text": text, "logprobs": [log(p) for p in probabilities], "entropies": [0.5] * len(probabilities)}


def same_city(premise, hypothesis):
    return YES if ("Oslo" in premise) == ("Oslo" in hypothesis) else NO


def scores(record, methods, nli=same_city):
    return uq.score([record], methods, table_models(nli))[0]["scores"]


def entropy(*shares):
    return -sum(share * log(share) for share in shares)


BEAMS = {
    "prompt": "Where?",
    "decoding": "beam",
    "answer": response("Oslo", 0.8, 0.5),
    "samples": [response("Rome", 0.2), response("In Oslo", 0.5, 0.5, 0.8)],
}


def test_beams_are_weighted_by_their_probability():
    expected = {
        "msp": -log(0.4),
        "token-entropy": 0.5,
        "pe": -(0.5 * log(0.4) + 0.25 * log(0.2) + 0.25 * log(0.2)),
        "npe": -(0.5 * log(0.4) / 2 + 0.25 * log(0.2) + 0.25 * log(0.2) / 3),
        "semantic-entropy": entropy(0.75, 0.25),
        "text-entropy": entropy(0.5, 0.25, 0.25),
        "discrete-semantic-entropy": entropy(2 / 3, 1 / 3),
        "cluster-probability": -log(0.6),
        "num-sets": 2,
        "agreement": 1 - 0.25 / 2,
        "cocoa": -log(0.4) * (1 - (0.05 + 0.9) / 2),
        "paper-se": -(log(0.6) + log(0.2)) / 2,
        "paper-pe": (entropy(0.8, 0.5) + entropy(0.2) + entropy(0.5, 0.5, 0.8)) / 3,
        "paper-npe": (entropy(0.8, 0.5) / 2 + entropy(0.2) + entropy(0.5, 0.5, 0.8) / 3) / 3,
        "paper-code-npe": (entropy(8 / 13, 5 / 13) / 2 + 0 + entropy(5 / 18, 5 / 18, 8 / 18) / 3) / 3,
    }
    assert scores(BEAMS, list(expected)) == pytest.approx(expected)
    with_copy = BEAMS | {"samples": [BEAMS["answer"], *BEAMS["samples"]]}
    assert scores(with_copy, list(expected)) == pytest.approx(expected)


def test_true_samples_are_averaged():
    masses = np.array([0.4 ** (1 / 2) + 0.2 ** (1 / 3), 0.2])
    expected = {"mcse": -log(0.4 * 0.2 * 0.2) / 3, "semantic-entropy": entropy(*masses / masses.sum())}
    assert scores(BEAMS | {"decoding": "sample"}, list(expected)) == pytest.approx(expected)


def test_clustering_needs_entailment_both_ways_with_the_question_in_front():
    models = table_models(lambda premise, hypothesis: YES if hypothesis.endswith("dog") else NEITHER)
    [record] = uq.score([{"prompt": "Q?", "answer": "poodle", "samples": ["dog", "The poodle."]}], ["num-sets"], models)
    assert record["clusters"] == [0, 1, 0]
    assert models.asked == [("Q? The poodle.", "Q? dog"), ("Q? dog", "Q? The poodle.")]


def test_equal_strings_and_labels_need_no_nli():
    models = table_models(same_city)
    records = [{"answer": "Oslo", "samples": ["oslo."] * 3}, BEAMS | {"decoding": "options"}]
    same, labels = uq.score(records, ["num-sets", "deg", "eigv", "ecc", "agreement"], models)
    assert same["scores"] == pytest.approx({"num-sets": 1, "deg": 0, "eigv": 1, "ecc": 0, "agreement": 0})
    assert labels["scores"] == pytest.approx({"num-sets": 3, "deg": 2 / 3, "eigv": 3, "ecc": 2**0.5, "agreement": 1})
    assert not models.asked


def test_signs_and_decimal_points_are_not_normalised_away():
    assert scores({"answer": "3.5", "samples": ["35", "-3.5"]}, ["num-sets"], lambda *_: NO) == {"num-sets": 3}


def test_kle_of_two_responses():
    off_diagonal = (1 - exp(-0.3 * 2 * 1.0)) / (1 + exp(-0.3 * 2 * 1.0))  # The edge weighs 2 * (0.1 + 0.8 / 2).
    expected = entropy((1 + off_diagonal) / 2, (1 - off_diagonal) / 2) / log(2)
    assert scores({"answer": "x", "samples": ["y"]}, ["kle"], lambda *_: NEITHER)["kle"] == pytest.approx(expected)


def test_luq_family():
    def states(premise, hypothesis):
        if hypothesis not in premise:
            return (0.1, 0.5, 0.4)  # Support 0.2.
        return (0.3, 0.7, 0.0) if premise == hypothesis else (0.4, 0.5, 0.1)  # 1 alone, 0.8 in a longer text.

    record = {
        "answer": "Ann sang. Bo ran.",
        "facts": ["Ann sang."],
        "samples": [{"text": "Ann sang. Cy hid.", "facts": ["Cy hid."]}, {"text": "Bo ran.", "facts": ["Bo ran."]}],
    }
    expected = {
        "selfcheck-nli": 1 - (0.8 + 0.2 + 0.2 + 1) / 4,
        "luq": 1 - ((0.8 + 0.2 + 0.2 + 1) / 4 + (0.8 + 0.2 + 0.2 + 0.2) / 4 + (0.8 + 0.2) / 2) / 3,
        "luq-pair": 1 - ((1 + 0.2 + 0.2 + 1) / 4 + (1 + 0.2 + 0.2 + 0.2) / 4 + (1 + 0.2) / 2) / 3,
        "luq-atomic": 1 - ((0.8 + 0.2) / 2 + 0.2 + (0.8 + 0.2) / 2) / 3,
    }
    models = table_models(states)
    [scored] = uq.score([record], list(expected), models)
    assert scored["scores"] == pytest.approx(expected)
    assert [(s["start"], s["end"], s["uncertainty"]) for s in scored["sentences"]] == [
        (0, 9, 0.5),
        (10, 17, pytest.approx(0.4)),
    ]
    assert len(models.asked) == len(set(models.asked))


def test_retrieval_estimators():
    passages = [
        {"text": "x", "relevance": 0.5 + 0.05 * log(3), "logprob": log(0.8)},
        {"text": "y", "relevance": 0.5, "logprob": log(0.2)},
    ]
    expected = {
        "passage-likelihood": -log(0.75 * 0.8 + 0.25 * 0.2),
        "passage-disagreement": 1 - 0.5 / 0.8,
        "retrieval-score": -0.5 - 0.05 * log(3),
        "retrieval-margin": -0.05 * log(3),
    }
    expected["combined"] = entropy(0.5, 0.25, 0.25) - log(0.4) + expected["passage-likelihood"]
    assert scores(BEAMS | {"passages": passages}, list(expected)) == pytest.approx(expected)


@given(st.lists(st.sampled_from("abc"), max_size=12), st.lists(st.sampled_from("abc"), max_size=12))
def test_rouge_l_equals_the_textbook_table(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1))
    for i, j in np.ndindex(len(first), len(second)):
        table[i + 1, j + 1] = table[i, j] + 1 if first[i] == second[j] else max(table[i, j + 1], table[i + 1, j])
    assert rouge_l(first, second) == pytest.approx(2 * table[-1, -1] / max(1, len(first) + len(second)))


@pytest.mark.parametrize(
    ("first", "second"), [("Осло столица", "осло, город"), ("北京", "南京"), ("नई दिल्ली", "नई मुंबई")]
)
def test_lexsim_reads_any_script(first, second):
    assert scores({"answer": first, "samples": [second]}, ["lexsim"]) == {"lexsim": -0.5}


def test_bertscore_by_hand():
    models = table_models(same_city)
    vectors = {"x": np.array([[1.0, 0.0], [0.0, 1.0]]), "y": np.array([[0.6, 0.8]])}
    models.aligner = type("Aligner", (), {"token_vectors": staticmethod(vectors.get)})
    [record] = uq.score([{"answer": "x", "samples": ["y"]}], ["lexsim-bertscore"], models)
    assert record["uncertainty"] == pytest.approx(-2 * 0.7 * 0.8 / 1.5)


@pytest.fixture(scope="module")
def aligner(encoder):
    return TextEncoder.load(encoder)


def arbitrary(premise, hypothesis):
    return np.random.default_rng(derive_seed(premise, hypothesis)).dirichlet([0.4] * 3)


RESPONSES = st.builds(
    lambda sentences, p: response(" ".join(sentences), p, 0.5) | {"facts": sentences},
    st.lists(st.sampled_from(["The sun is gas.", "Iron is light.", "Water is acid.", "A cell is energy."]), max_size=3),
    st.sampled_from([0.9, 1.0]),
)
# Entailment is not transitive, so clusters depend on the order of the samples.
BY_CLUSTERS = {"semantic-entropy", "discrete-semantic-entropy", "num-sets", "paper-se", "cluster-probability"}


@given(RESPONSES, st.lists(RESPONSES, min_size=1, max_size=7), st.randoms())
def test_ranges_and_order_of_samples(aligner, answer, samples, random):
    models = table_models(arbitrary)
    models.aligner = aligner
    names = [name for name, method in uq.methods().items() if method.source and name not in ("p-true", "grounding")]
    shuffled = random.sample(samples, len(samples))
    first, second = (uq.score([{"answer": answer, "samples": own}], names, models)[0] for own in (samples, shuffled))
    for name, value in first["scores"].items():
        low, high = uq.methods()[name].range
        assert name in first["reasons"] if value is None else low <= value <= high
        assert not first["reasons"].get(name, "").startswith("gave no")
        if name not in BY_CLUSTERS | {"semantic-density"}:
            assert second["scores"][name] == pytest.approx(value, abs=1e-5)


def test_luq_align_of_identical_samples_is_zero_without_nli(aligner):
    models = table_models(arbitrary)
    models.aligner = aligner
    text = "The sun is gas. Iron is light. Water is acid."
    [same, half] = uq.score(
        [{"answer": text, "samples": [text, other]} for other in (text, "I don't know.")], None, models
    )
    assert (same["default_method"], same["uncertainty"]) == ("luq-align", pytest.approx(0, abs=1e-5))
    assert half["uncertainty"] == pytest.approx(1 - 0.5**0.7, abs=1e-5)
    assert not models.asked


def test_a_method_says_what_it_lacks():
    [record] = uq.score([{"answer": "x"}], ["msp", "agreement", "grounding", "p-true", "passage-likelihood"])
    assert set(record["scores"].values()) == {None}
    assert record["reasons"]["msp"] == "needs token log-probabilities"
    assert record["reasons"]["agreement"] == "needs samples"


def test_default_method():
    for record, default in [
        (BEAMS, "semantic-entropy"),
        ({"answer": "x", "samples": ["x"]}, "agreement"),
        ({"answer": response("x", 0.5)}, "msp"),
    ]:
        assert uq.score([record], None, table_models(same_city))[0]["default_method"] == default
    assert uq.score([BEAMS], ["paper-npe", "npe"])[0]["default_method"] == "npe"


def test_a_user_s_own_estimator(monkeypatch):
    monkeypatch.setattr(uq.estimators.registry, "_ESTIMATORS", uq.methods())
    uq.register("length")(lambda item: len(item.answer.text))
    assert scores(BEAMS, ["length"]) == {"length": 4}
    with pytest.raises(UserError, match="built-in"):
        uq.register("msp")(len)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("I’m sorry, but I could not find anything on her. Could you provide more context?", True),
        ("As a language model, I do not have any information about this person.", True),
        ('She is a singer. Her best-known song is "I Don\'t Know".', False),
        ("I don't have recent information. She was born in 1950. She is a chemist. She lives in Oslo.", False),
    ],
)
def test_refusals(text, expected):
    assert is_refusal(Response(text)) == expected


@pytest.mark.parametrize(
    ("answer", "passages", "expected"),
    [
        ("ATP", ["The mitochondria in cells produce ATP."], 1 / 4),  # Only "what" is missing.
        ("ATP", ["ATP is a small thing, and far away mitochondria produce it.", "Cells use ATP."], 3 / 4),
        ("heat energy", ["Mitochondria produce energy and heat."], 1),
        ("", ["Mitochondria produce ATP."], 1),
    ],
)
def test_answer_context_by_hand(answer, passages, expected):
    record = {"prompt": "What do mitochondria produce in cells?", "answer": answer, "passages": passages}
    assert uq.score([record], ["answer-context"])[0]["uncertainty"] == expected


@pytest.mark.parametrize(("samples", "expected"), [(["atp.", "iron"], 1 / 8), (["iron", "heat", "light"], 3 / 8)])
def test_rival_context_by_hand(samples, expected):
    passages = ["The mitochondria in cells produce ATP.", "Cells produce heat.", "Cells see light."]
    record = {"prompt": "What do mitochondria produce in cells?", "answer": "ATP", "passages": passages}
    assert uq.score([record | {"samples": samples}], ["rival-context"])[0]["uncertainty"] == expected
