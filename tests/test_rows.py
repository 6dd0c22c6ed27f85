"""Files as people save them."""

import csv
import gzip
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ralm import UserError
from ralm.common.batching import map_by_length
from ralm.common.files import Journal
from ralm.common.reading import json_files
from ralm.common.row import Row
from ralm.common.rows import read_rows
from ralm.common.sources import find_sources

ROWS = [{"id": "1", "text": 'Año, "α"; x\u2028y'}, {"id": "2", "text": "None"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CSV = 'id,text\n1,"Año, ""α""; x\u2028y"\n2,None\n'
SAME = {
    "plain.jsonl": LINES,
    "bom and crlf.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "array.jsonl": json.dumps(ROWS),
    "pretty.json": json.dumps(ROWS, indent=2),
    "pretty objects.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "numbers.jsonl": LINES.replace('"1"', "1").replace('"2"', "2.0").replace('"text"', '" Text"'),
    "plain.csv": CSV,
    "excel.CSV": "\ufeffMy papers;\r\n;\r\nID ;Text\r\n" + '1;"Año, ""α""; x\u2028y"\r\n;\r\n2;None\r\n',
    "title is a column name.csv": "Text\n\n" + CSV,
    "pandas.csv": CSV.replace("1,", "1.0,"),
    "header twice.csv": CSV.replace("2,", "id,text\n2,"),
    "joined.csv": "\ufeff" + CSV.replace("2,", "\ufeffid,text\n2,"),
    "joined.jsonl": "".join("\ufeff" + line + "\n" for line in LINES.split("\n")[:2]),
    "trailing commas.csv": CSV.replace("\n", ",,\n"),
    "plain.tsv": 'id\ttext\n1\tAño, "α"; x\u2028y\n2\tNone\n',
}


def read(path, **options):
    rows = read_rows(find_sources(path)[0], ["text"], **options)
    return [{"id": row.text("id"), "text": row.text("text")} for row in rows]


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("zipped", [False, True])
def test_same_rows_however_saved(tmp_path, name, zipped):
    path = tmp_path / (name + ".gz" * zipped)
    path.write_bytes(gzip.compress(SAME[name].encode()) if zipped else SAME[name].encode())
    assert read(path) == ROWS


def test_parquet_and_hub(tmp_path, monkeypatch):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    assert read(tmp_path / "rows.parquet") == ROWS
    load, calls = datasets.load_dataset, []

    def from_disk(name, config, split, **options):
        calls.append((name, config, split))
        return load("parquet", data_files=str(tmp_path / "rows.parquet"), split="train", cache_dir=tmp_path, **options)

    monkeypatch.setattr(datasets, "load_dataset", from_disk)
    assert read("owner/papers:small:test") == ROWS
    assert calls == [("owner/papers", "small", "test")]


@pytest.mark.parametrize("cell", ['["a, b", "it\'s"]', "['a, b', \"it's\"]", "['a, b'\n \"it's\"]"])
def test_lists_in_cells(cell):
    assert Row({"samples": cell}, "", from_table=True).items("samples") == ["a, b", "it's"]
    with pytest.raises(UserError, match="not a whole one"):
        Row({"samples": cell[:-3]}, "", from_table=True).items("samples")


def test_unquoted_tsv_keeps_its_quotes(tmp_path):
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"Hi" she said\n2\t"open\n3\tlast\n')
    assert [row["text"] for row in read(tmp_path / "a.tsv")] == ['"Hi" she said', '"open', "last"]
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"open\n2\tmiddle\n3\t5"\n4\t"two\nlines"\n')
    assert [row["text"] for row in read(tmp_path / "a.tsv")] == ['"open', "middle", '5"', "two\nlines"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n\n{"text": \n', "line 3: not valid JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "caf\xe9"}\n', "line 2: not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", b"id,text\n1,a,b\n", "line 2: 3 cells"),
        ("a.csv", b'id,text\n1,"a\n2,b\n', "line 2: a quotation mark"),
        ("a.csv", b"id,text,\n1,red, or blue\n", "line 2: 3 cells"),
        ("a.csv", b"id,words\n1,a\n", "expected a header"),
        ("a.csv", b"text,Text\na,b\n", "twice"),
        ("a.json", b'[{"text": "a"},', "cut off"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-9], "cut off"),
        ("a.parquet", b"PAR1 nonsense", "Parquet"),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)


def test_a_broken_row_need_not_stop_the_rest(tmp_path):
    (tmp_path / "a.jsonl").write_text("{oops}\n" + LINES + '{"text": "half \\ud83d"}', encoding="utf-8")
    broken = []
    assert read(tmp_path / "a.jsonl", on_broken=broken.append) == [*ROWS, {"id": "", "text": "half ?"}]
    assert len(broken) == 1


@pytest.mark.parametrize(
    ("name", "start", "row"),
    [
        ("a.csv", 'id,text\n0,"open\n', "{0},t{0}\n"),
        ("a.jsonl", '{"id": 0, "text": "a",\n', '{{"id": {0}, "text": "t{0}"}}\n'),
        ("a.jsonl", "[INFO] export started\n", '{{"id": {0}, "text": "t{0}"}}\n'),
    ],
)
def test_a_broken_row_swallows_no_other(tmp_path, name, start, row):
    (tmp_path / name).write_text(start + "".join(map(row.format, range(1, 99))))
    broken = []
    assert read(tmp_path / name, on_broken=broken.append) == [{"id": str(n), "text": f"t{n}"} for n in range(1, 99)]
    assert len(broken) == 1


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1).filter(str.strip), min_size=1
    ),
    st.data(),
)
def test_any_text_survives_any_format(tmp_path_factory, texts, data):
    rows = [{"id": str(number), "text": text.strip()} for number, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / data.draw(st.sampled_from(["any.csv", "any.json", "any.jsonl"]))
    with path.open("w", encoding="utf-8", newline="") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "READ_AT_ONCE", 30)
        if path.suffix == ".csv":
            csv.writer(file, delimiter=data.draw(st.sampled_from(",;"))).writerows([rows[0], *map(dict.values, rows)])
        else:
            lines = [json.dumps(own, ensure_ascii=False) for own in rows]
            file.write(
                "\n".join(lines)
                if path.suffix == ".jsonl"
                else json.dumps(rows, indent=data.draw(st.none() | st.just(1)))
            )
        file.flush()
        assert read(path) == rows


def test_journal_forgets_a_torn_line(tmp_path):
    (tmp_path / "j").write_bytes(b'{"a": 1}\n{"a": ')
    journal = Journal(tmp_path / "j")
    assert list(journal) == [{"a": 1}]
    journal.append([{"a": "\u2028"}])
    assert list(map(json.loads, (tmp_path / "j").read_text().splitlines())) == [{"a": 1}, {"a": "\u2028"}]


def test_out_of_memory_halves_the_batch():
    def work(batch):
        if len(batch) > 2:
            raise RuntimeError("CUDA out of memory")
        return [2 * item for item in batch]

    assert map_by_length(work, range(9), [3, 1, 4, 1, 5, 9, 2, 6, 5], 100) == list(range(0, 18, 2))
