"""Every corpus layout, and chunking."""

import json

import pypdfium2
import pytest
import tiny
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from indexing.chunking import chunk_documents
from indexing.corpus import Corpus, corpus_sources
from indexing.documents import Document, Paragraph
from ralm import UserError


def read(path):
    corpus = Corpus(corpus_sources(path))
    return [item for source in corpus.sources for item in corpus.read(source)]


def spans(text, *parts):
    return json.dumps([{"start": str(text.index(part)), "end": text.index(part) + len(part)} for part in parts])


TEXT = "T\nShort.\nIntro\nLong one."
PARSE = {
    "abstract": [{"section": "Abstract", "text": "Short."}],
    "body_text": [{"section": "Intro", "text": "Long one."}],
}
ANNOTATIONS = {
    "title": spans(TEXT, "T"),
    "abstract": spans(TEXT, "Short."),
    "sectionheader": spans(TEXT, "Intro"),
    "paragraph": spans(TEXT, "Long one.", "Long one.", "one."),
    "table": None,
}
V2_BODY = {"text": TEXT, "annotations": {"section_header": spans(TEXT, "Intro"), "paragraph": spans(TEXT, "Long one.")}}
BOTH = [("Abstract", "Short."), ("Intro", "Long one.")]
LAYOUTS = {
    "doc2json": ({"paper_id": "7", "title": "T", "abstract": "Short.", "pdf_parse": PARSE}, BOTH),
    "old doc2json": ({"paper_id": "7", "metadata": {"title": "T"}, **PARSE}, BOTH),
    "s2orc": ({"corpusid": 7, "content": {"text": TEXT, "annotations": ANNOTATIONS}}, BOTH),
    "s2orc_v2": ({"corpusid": 7, "title": "T", "openaccessinfo": {}, "body": V2_BODY}, BOTH[1:]),
    "peS2o": ({"id": "7", "source": "s2ag/train", "added": "x", "text": "T\n\nShort."}, [("", "Short.")]),
    "atlas": ({"id": "7", "title": "T", "section": "Intro", "text": "Long one."}, BOTH[1:]),
    "beir": ({"_id": "7", "title": "T", "text": "Short.", "metadata": {}}, [("", "Short.")]),
    "abstract and body": (
        {"id": 7, "title": "T", "abstract": "Short.", "body": "Long one."},
        [BOTH[0], ("", "Long one.")],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(tmp_path, name):
    row, paragraphs = LAYOUTS[name]
    [document] = read(write_jsonl(tmp_path / "a.jsonl", [row]))
    assert (document.id, document.title, list(document.paragraphs)) == ("7", "T", paragraphs)


VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["text", "annotations", "paragraph", "title", "start", "end"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@given(st.sampled_from(list(LAYOUTS)), st.data())
def test_a_mangled_row_is_a_document_or_a_named_fault(tmp_path_factory, name, data):
    row = LAYOUTS[name][0]
    row = row | {data.draw(st.sampled_from([*row, "year", "venue", "fields"])): data.draw(VALUES)}
    [item] = read(write_jsonl(tmp_path_factory.mktemp("fuzz") / "a.jsonl", [row]))
    assert "line 1" in str(item) if isinstance(item, UserError) else isinstance(item.has_text, bool)


def test_2020_release_and_api_files_are_joined(tmp_path):
    metadata = {"title": "T", "abstract": "Clean.", "year": 2001, "venue": "V", "mag_field_of_study": ["Art"]}
    write_jsonl(tmp_path / "metadata/metadata_0.jsonl", [{"paper_id": "7"} | metadata])
    write_jsonl(tmp_path / "pdf_parses/pdf_parses_0.jsonl", [{"paper_id": "7", **PARSE}])
    write_jsonl(
        tmp_path / "papers.jsonl", [{"corpusid": 8, "title": "U", "s2fieldsofstudy": [{"category": "Law"}] * 2}]
    )
    write_jsonl(tmp_path / "abstracts.jsonl", [{"corpusid": 8, "openaccessinfo": None, "abstract": "Text."}])
    api, parsed, *_ = read(tmp_path)
    assert (api.title, api.fields, list(api.paragraphs)) == ("U", ("Law",), [("Abstract", "Text.")])
    assert (parsed.title, parsed.fields, parsed.year, parsed.venue) == ("T", ("Art",), 2001, "V")
    assert list(parsed.paragraphs) == [("Abstract", "Clean."), BOTH[1]]


def test_beir_queries_are_not_papers(tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", [{"_id": "1", "text": "paper"}])
    write_jsonl(tmp_path / "queries.jsonl", [{"_id": "2", "text": "query"}])
    assert [document.id for document in read(tmp_path)] == ["1"]


def test_own_files(tmp_path):
    (tmp_path / "a.md").write_text("# Title\nLead.\n## Part\n### Sub\n```\n# code\n```\n## Empty")
    (tmp_path / "b notes.txt").write_text("Plain.")
    tiny.pdf(tmp_path / "c.pdf", "Iron rusts.")
    tiny.pdf(tmp_path / "f.pdf", "Iron rusts.", locked=True)
    scan = pypdfium2.PdfDocument.new()
    scan.new_page(100, 100)
    scan.save(tmp_path / "d.pdf")
    (tmp_path / "e.pdf").write_text("no PDF")
    markdown, text, pdf, scanned, damaged, locked = read(tmp_path)
    assert markdown.title == "Title"
    assert list(markdown.paragraphs) == [("", "Lead."), ("Part: Sub", "```\n# code\n```"), ("Empty", "Empty")]
    assert (text.title, text.paragraphs[0].text) == ("b notes", "Plain.")
    assert pdf.paragraphs[0].text == "Iron rusts."
    assert "OCR" in str(scanned)
    assert "damaged" in str(damaged)
    assert "locked with a password" in str(locked)


PIECES = st.sampled_from(
    ["Dr.", "word", "End.", "a" * 70, "é", "你好。", "3.5", "\n\n", " ", " ", " ", "\t", "?", "x.Y"]
)


@given(st.lists(PIECES, max_size=120).map("".join) | st.text(), st.integers(1, 30), st.integers(5, 200))
def test_chunking_loses_and_doubles_nothing(text, max_words, window):
    documents = [Document("d", "", (Paragraph("", own),)) for own in ("x" * 300, text, "")]
    _, passages, _ = chunk_documents(documents, max_words, lambda drafts: [len(p.text) <= window for p in drafts])
    assert "".join("".join(passage.text.split()) for passage in passages) == "".join(text.split())
    assert all(0 < len(p.text.split()) <= max_words and len(p.text) <= window for p in passages)


def test_chunks_end_at_sentences_and_sections():
    paragraphs = (Paragraph("A", "One two three. Four five six. Seven eight."), Paragraph("B", "Nine."))
    [passages] = chunk_documents([Document("d", "T", paragraphs)], 7)
    assert [(p.heading, p.text) for p in passages] == [
        ("T: A", "One two three. Four five six."),
        ("T: A", "Seven eight."),
        ("T: B", "Nine."),
    ]
