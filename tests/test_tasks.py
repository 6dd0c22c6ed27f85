import json

import datasets
import pytest
from helpers import write_jsonl

from ralm import UserError, load_examples
from ralm.tasks.grading import exact_match, mentions, token_f1


def load(tmp_path, task, rows):
    return load_examples(task, write_jsonl(tmp_path / "rows.jsonl", rows))


def test_grading():
    assert exact_match("The  Sun!", ["moon", "sun"]) == 1
    assert exact_match("the", ["a"]) == exact_match("", ["A"]) == 0
    assert (mentions("It is Paris, France.", ["paris"]), mentions("A comparison.", ["Paris", "?"])) == (1, 0)
    assert token_f1("red blood cell", ["blood cells", "a white blood cell"]) == pytest.approx(2 / 3)


@pytest.mark.parametrize("header", ["", "question,A,B,C,D,answer\n", "My quiz\n\n"])
def test_mmlu_csv(tmp_path, header):
    (tmp_path / "college_physics_val.csv").write_text(header + '"Two\nlines?",None,NA,1.0,"a,b",b\n')
    [example] = load_examples("mmlu", tmp_path)
    assert [option.text for option in example.options] == ["None", "NA", "1.0", "a,b"]
    assert (example.question, example.gold) == ("Two\nlines?", ("B",))
    assert (example.group, example.extras) == ("college_physics", {"category": "STEM"})


@pytest.mark.parametrize(
    "row",
    [
        {"options": {"B": "y", "A": "x"}, "answer": "B", "dataset": "anatomy_test"},
        {"choices": ["x", "y"], "answer": 1, "subject": "anatomy"},
        {"choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2", "subject": "anatomy"},
        {"A": "x", "B": "y", "answer": "y", "group": "anatomy"},
    ],
)
def test_multiple_choice_layouts(tmp_path, row):
    [example] = load(tmp_path, "multiple-choice", [{"question": "q"} | row])
    assert (example.query, example.gold, example.group) == ("q x y", ("B",), "anatomy")
    assert (example.reordered([1, 0]).query, example.reordered([1, 0]).gold) == ("q y x", ("A",))


def test_a_file_s_other_rows_tell_what_an_answer_names(tmp_path):
    for choices, answers, gold in [
        (["O", "A", "B", "AB"], ["A", "AB"], "BD"),
        ([1, 2, 3, 4], [2, 4], "BD"),
        (list("1234"), "20", "CA"),
    ]:
        rows = [{"question": "q", "choices": choices, "answer": answer} for answer in answers]
        assert "".join(own.gold[0] for own in load(tmp_path, "multiple-choice", rows)) == gold


def test_tables_are_not_misread(tmp_path):
    def table(task, text):
        (tmp_path / "a.csv").write_text(text)
        return load_examples(task, tmp_path / "a.csv")

    assert table("mmlu", "id,question,A,B,C,answer\n7,Q?,x,y,z,A\n")[0].query == "Q? x y z"
    assert table("multiple-choice", "question,A,B,answer,N\nQ?,x,y,A,50\n")[0].query == "Q? x y"
    assert table("qa", 'question,answer\nQ?,"[0, 1]"\n')[0].gold == ("[0, 1]",)
    assert [own.gold for own in table("classify", "text,label\na,0.0\nb,1\n")] == [("0",), ("1",)]
    with pytest.raises(UserError, match="line 1: expected a question"):
        table("mmlu", "Red, or blue?,a,b,c,d,A\nQ?,a,b,c,d,B\n")
    with pytest.raises(UserError, match="line 3: 'label' is empty"):
        table("classify", "text,label,category\na,x,news\nb,,blog\n")


def test_qa_with_given_passages(tmp_path):
    [example] = load(
        tmp_path, "qa", [{"question": "q", "answers": [1879], "ctxs": [{"title": "t", "text": "x"}], "mine": 1}]
    )
    assert (example.gold, example.passages[0].title, example.extras) == (("1879",), "t", {"mine": 1})


def test_fever(tmp_path):
    first, second = load(tmp_path, "fever", [{"claim": "c", "label": "SUPPORTS"}, {"claim": "d", "label": "supports "}])
    assert first.gold == second.gold == ("SUPPORTS",)
    assert [option.spoken for option in first.options] == ["true", "false", "maybe"]


def test_classify_skips_headers_and_joins_spellings(tmp_path):
    rows = [("a", "Art"), ("tokens", "category"), ("b", "law"), ("c", "art "), ("text", "label"), ("d", "Ａrt.")]
    examples = load(tmp_path, "classify", [{"text": text, "label": label} for text, label in rows])
    assert [example.gold[0] for example in examples] == ["Art", "law", "Art", "Art"]
    assert [option.name for option in examples[0].options] == ["Art", "law"]


@pytest.mark.parametrize(
    "labels", [{"labels_text": ["Art", "Law"]}, {"labels": [1, 13]}, {"label": [int(n in (1, 13)) for n in range(23)]}]
)
def test_fos(tmp_path, labels):
    [example] = load(tmp_path, "fos", [{"corpus_id": 5, "title": "t", "abstract": None} | labels])
    assert (example.gold, example.origin, len(example.options)) == (("Art", "Law"), ("5",), 23)


def test_numbered_labels_take_names(tmp_path):
    [example] = load_examples(
        "classify", write_jsonl(tmp_path / "a.jsonl", [{"text": "t", "label": 1}]), ["bad", "good"]
    )
    assert (example.gold, [(own.name, own.spoken) for own in example.options]) == (
        ("1",),
        [("0", "bad"), ("1", "good")],
    )


def test_mag_from_s2orc_keeps_the_file_s_spelling(tmp_path):
    rows = [
        {"paper_id": n, "title": "t", "mag_field_of_study": own} for n, own in enumerate([["Computer Science"], None])
    ]
    [example] = load(tmp_path, "mag", rows)
    assert example.gold == ("Computer Science",)
    assert len(example.options) == 19


def test_mag_joins_labels_to_texts(tmp_path):
    (tmp_path / "papers.json").write_text(json.dumps({"x": {"title": "X"}, "y": {"title": "Y", "abstract": "z"}}))
    (tmp_path / "test.csv").write_text("pid,class_label\ny,4\n")
    [example] = load_examples("mag", tmp_path)
    assert (example.query, example.gold) == ("Y z", ("Computer science",))


def test_hub_layouts(monkeypatch):
    tables = {
        ("allenai/scirepeval", "scidocs_mag_mesh", "evaluation"): [
            {"doc_id": "9", "title": "T"},
            {"doc_id": "8", "title": "U"},
        ],
        ("allenai/scirepeval_test", None, "test"): [{"paper_id": 9, "label": 0}],
        ("cais/mmlu", "all", "test"): [{"question": "q", "subject": "virology", "choices": list("wxyz"), "answer": 0}],
    }
    monkeypatch.setattr(datasets, "load_dataset", lambda name, config, split, **_: tables[name, config, split])
    assert [(e.title, e.gold) for e in load_examples("mag", "allenai/scirepeval")] == [("T", ("Art",))]
    assert [(e.gold, e.extras["category"]) for e in load_examples("mmlu", "cais/mmlu")] == [(("A",), "Other")]


@pytest.mark.parametrize(
    ("task", "row", "message"),
    [
        ("qa", {"question": "q"}, "line 1: no 'answers'"),
        ("qa", {"question": " ", "answers": ["a"]}, "'question' is empty"),
        ("fever", {"claim": "c", "label": "perhaps"}, "'perhaps' is none of"),
        ("mmlu", {"question": "q", "choices": ["a", "b"], "answer": "E"}, "the answer 'E'"),
        ("mmlu", {"question": "q", "choices": ["1", "2"], "answer": "1"}, "position or its text"),
        ("fos", {"title": "t", "labels_text": ["Magic"]}, "'Magic' is none of"),
        ("mmul", {}, "Did you mean 'mmlu'"),
    ],
)
def test_faults_are_named(tmp_path, task, row, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, task, [row])
