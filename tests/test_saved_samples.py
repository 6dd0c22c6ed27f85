"""`ralm score`, `ensemble`, `factscore`, `prompts`, and the disease list."""

from math import exp
from urllib.parse import unquote

import pytest
from helpers import read_jsonl, table_models, write_jsonl

from ralm import TextEncoder, UserError
from ralm_lab import factscore_file
from ralm_lab.entity_prompts import BANDS, disease_list
from ralm_lab.record_files import Columns, read_records


def test_wikibio_layout(tmp_path):
    row = {
        "wiki_bio_test_idx": 3,
        "gpt3_text": "A b. C d.",
        "gpt3_sentences": ["A b.", "C d."],
        "annotation": ["accurate", "minor_inaccurate"],
        "gpt3_text_samples": ["E."],
    }
    [record] = read_records(write_jsonl(tmp_path / "a.jsonl", [row]))
    assert (record["id"], record["samples"], record["quality"]) == ("3", ["E."], 0.75)
    assert record["sentences"][1] == {"text": "C d.", "label": "minor_inaccurate", "quality": 0.5}


def test_factscore_layout(tmp_path):
    facts = [{"text": label, "label": label} for label in ("S", "NS", "IR", "S")]
    annotations = [{"human-atomic-facts": facts}, {"human-atomic-facts": None}]
    row = {"input": "q", "output": "A.", "topic": "Ann", "cat": ["rare", "Europe"], "annotations": annotations}
    [record] = read_records(write_jsonl(tmp_path / "a.jsonl", [row]))
    assert (record["quality"], record["group"], len(record["facts"])) == (0.5, "rare", 4)


def test_columns_of_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("Reply;S1;S2;list;right\nNone;x;y;['a', \"b's\"];TRUE\n")
    [record] = read_records(tmp_path / "a.csv", Columns(answer="reply", samples="s1,s2,list", quality="right"))
    assert record == {"id": "0", "answer": "None", "samples": ["x", "y", "a", "b's"], "quality": "TRUE"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"reply": "a"}, "--answer-column"),
        ({"answer": "a", "quality": 80}, "between 0 and 1"),
        ({"answer": "a", "quality": "0,5"}, "not a number"),
        ({"answer": {"text": "a", "logprobs": [0.9]}}, "positive"),
        ({"answer": {"text": "a", "logprobs": [None]}}, "finite"),
        ({"answer": "a", "samples": [["b"]]}, "expected text"),
        ({"answer": "a", "decoding": "greedy"}, "must be one of"),
    ],
)
def test_bad_records_are_named(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        list(read_records(write_jsonl(tmp_path / "a.jsonl", [row])))


def test_ensemble_and_penalised_scores(ralm, nli, encoder, tmp_path):
    text, other = "The sun is gas. Iron is light.", "Water is acid. A cell is energy."
    sure, unsure = {"answer": text, "samples": [text]}, {"answer": text, "samples": [other]}
    refusal = {"answer": "I'm sorry. I cannot help.", "samples": ["I'm sorry. I cannot help."]}
    runs = {
        "a": [sure | {"quality": 0.8}, refusal, unsure | {"quality": 0.2}],
        "b": [unsure | {"quality": 0.1}, unsure | {"quality": 0.5}, sure | {"quality": 1}],
    }
    for name, rows in runs.items():
        file = write_jsonl(
            tmp_path / f"{name}.jsonl", [row | {"id": n} for n, row in enumerate(rows)][:: 1 if name == "a" else -1]
        )
        ralm("score", file, "--out", tmp_path / name, "--nli", nli, "--encoder", encoder)
    metrics = ralm("ensemble", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both", "--json").json
    first = [record["uncertainty"] for record in read_jsonl(tmp_path / "a/records.jsonl")]
    assert first[1] == 1
    assert metrics["members"]["a"] == pytest.approx({"accuracy": 0.5, "pfs": 1 / 3, "pus": sum(first) / 3})
    assert [record["chosen"] for record in read_jsonl(tmp_path / "both/records.jsonl")] == ["a", "b", "b"]
    assert (metrics["shares"], metrics["pfs"]) == (pytest.approx({"a": 1 / 3, "b": 2 / 3}), pytest.approx(2.3 / 3))
    assert (
        "no scores by ecc"
        in ralm("ensemble", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "c", "--method", "ecc", code=2).err
    )


def test_factscore_keeps_to_the_topic_s_own_document(index, encoder, tmp_path):
    facts = ["Iron is a metal.", "Light is energy."]  # The second stands in another paper.
    rows = [
        {"answer": " ".join(facts), "topic": "Iron", "facts": facts},
        {"answer": " ".join(facts)},
        {"answer": "I don't know."},
    ]
    models = table_models(lambda *_: (0.01, 0.01, 0.98))
    models.aligner = TextEncoder.load(encoder)
    run = factscore_file(write_jsonl(tmp_path / "a.jsonl", rows), index.path, tmp_path / "run", models=models)
    own, free, refusal = run.records()
    assert [(check["supported"], check["passages"]) for check in own["checks"]] == [(True, ["p2"]), (False, ["p2"])]
    assert (own["factscore"], own["factscore_penalized"]) == (0.5, pytest.approx(0.5 * exp(1 - 10 / 2)))
    assert [len(check["passages"]) for check in free["checks"]] == [5, 5]
    assert refusal["refused"]
    assert run.metrics["response_rate"] == pytest.approx(2 / 3)


def test_factscore_by_an_llm(index, tmp_path):
    class Believer:
        def describe(self):
            return {}

        def probabilities_of_true(self, questions):
            return [0.9 if question.count("Acid eats iron") == 2 else 0.2 for question in questions]

    models = table_models(None)
    models.generator = Believer()
    row = {"answer": "Two things.", "topic": "Iron", "facts": ["Acid eats iron.", "Iron is blue."]}
    run = factscore_file(
        write_jsonl(tmp_path / "a.jsonl", [row]), index.path, tmp_path / "run", verdict="llm", models=models
    )
    assert [check["support"] for check in next(run.records())["checks"]] == [0.9, 0.2]


def test_prompts(ralm, tmp_path):
    (tmp_path / "names.txt").write_text("Marie Curie\r\n\r\n{x}\n")
    ralm("prompts", "bio", tmp_path / "names.txt", "--out", tmp_path / "prompts.jsonl")
    first, second = read_jsonl(tmp_path / "prompts.jsonl")
    assert first["prompt"].startswith("Tell me a short bio of the person Marie Curie. Begin")
    assert second["topic"] == "{x}"
    assert (
        "exists" in ralm("prompts", "disease", tmp_path / "names.txt", "--out", tmp_path / "prompts.jsonl", code=2).err
    )


def test_disease_bands_are_quintiles_of_page_views():
    def made_up(url):
        if "sparql" in url:
            rows = [{"item": {"value": f"x/Q{n}"}, "article": {"value": f"x/wiki/A%2FB_{n}"}} for n in range(20)]
            return {"results": {"bindings": rows}}
        number = int(unquote(url.split("/")[-4]).removeprefix("A/B_"))
        return {"items": [{"views": number}] * 12} if number else None

    diseases = disease_list(per_band=2, candidates=50, fetch=made_up)
    assert [disease["group"] for disease in diseases] == [band for band in BANDS for _ in range(2)]
    for disease in diseases:
        number = int(disease["wikidata"][1:])
        assert (disease["topic"], disease["views"], disease["group"]) == (
            f"A/B {number}",
            12 * number,
            BANDS[number // 4],
        )


def test_samples_saved_as_text_are_a_list_or_refused(tmp_path):
    [record] = read_records(write_jsonl(tmp_path / "a.jsonl", [{"answer": "a", "samples": '["a", "b"]'}]))
    assert record["samples"] == ["a", "b"]
    (tmp_path / "a.csv").write_text('answer,samples\na,"[Paris, Lyon]"\n')
    with pytest.raises(UserError, match="line 2: the samples look like a list"):
        list(read_records(tmp_path / "a.csv"))


def test_overwriting_keeps_what_the_user_saved_among_the_tables(ralm, tmp_path):
    score = ("score", write_jsonl(tmp_path / "a.jsonl", [{"answer": "a", "samples": ["b"]}]), "--methods", "lexsim")
    ralm(*score, "--out", tmp_path / "run")
    (mine := tmp_path / "run/report-tables/01-edited.csv").write_text("mine")
    ralm(*score, "--out", tmp_path / "run", "--overwrite")
    assert mine.exists() and len(list(mine.parent.glob("*.csv"))) == 2
