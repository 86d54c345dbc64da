"""Every reader gives the same rows however a file was saved, and refuses what is ambiguous or too large."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import os
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from bert_tf import files
from bert_tf.data.datasets import glue, inputs, relations, scored, squad
from bert_tf.data.tables import tables
from bert_tf.data.tables.cells import structured
from bert_tf.data.tables.columns import Columns
from bert_tf.errors import InputError
from bert_tf.files import limits
from bert_tf.tasks.base import RowFormat
from bert_tf.text.vocabulary import read_vocabulary
from tests.data import reading


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")

    def write(content, name="data.txt"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(folder / name)

    return write


def grid(rows):
    cells = ([json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()] for row in rows)
    return [list(rows[0]), *cells]


def as_csv(cells, separator=",", quoting=csv.QUOTE_MINIMAL):
    csv.writer(stream := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n").writerows(cells)
    return stream.getvalue()


def as_xlsx(*sheets, hidden=(), patch=None):
    """`patch` is a replacement in the first sheet's XML, for what openpyxl does not write."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, cells in enumerate(sheets):
        sheet = book.create_sheet(f"s{number}")
        sheet.sheet_state = "hidden" if number in hidden else "visible"
        for row in cells:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    if not patch:
        return stream.getvalue()
    with zipfile.ZipFile(stream) as old, zipfile.ZipFile(patched := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        assert patch[0] in old.read("xl/worksheets/sheet1.xml")
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(*patch) if "sheet1" in name else old.read(name))
    return patched.getvalue()


def as_parquet(table, features=None, **options):
    table = pa.Table.from_pylist(table) if isinstance(table, list) else pa.table(table)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    parquet.write_table(table.replace_schema_metadata(metadata), stream := io.BytesIO(), **options)
    return stream.getvalue()


def read_labelled(path, encoding=None):
    return reading.read_labelled(path, Columns(), None, encoding).rows


def read_tagged(path, encoding=None):
    return reading.tag_reader(encoding=encoding).read_file(path)


def read_texts(path, encoding=None):
    return list(inputs.read_inputs(tables.InputFile(path, encoding), RowFormat(), Columns()))


def read_relations(path, encoding=None):
    return relations.read_relations(tables.InputFile(path, encoding), Columns())


def same(row):
    return row, row


# For each reader: a row as it is saved and as it should be read, from a text and the row's number.
TABLE_READERS = {
    "labelled": (read_labelled, lambda t, n: ({"text": t, "label": n % 2}, {"text": t, "label": str(n % 2)})),
    "regression": (read_labelled, lambda t, n: same({"text": t, "label": n + 0.25})),
    "predict": (read_texts, lambda t, n: same({"id": f"r{n}", "text": t})),
    "glue": (
        glue.find_task("SST-2").splits("train")[0].read_file,
        lambda t, n: ({"sentence": t, "label": n % 2}, {"text": t, "id": n, "label": str(n % 2)}),
    ),
    "squad": (
        squad.read_file,
        lambda t, n: same({"id": f"q{n}", "question": "?", "context": t, "answers": [{"text": t, "answer_start": 0}]}),
    ),
    "tag": (read_tagged, lambda t, n: same({"words": ["a", t], "tags": ["O", "B-X"]})),
    "choose": (
        lambda path, encoding: reading.choice_reader(label_format="from_0", encoding=encoding).read_file(path),
        lambda t, n: same({"context": t, "choices": ["x", t], "label": n % 2}),
    ),
    "relation": (read_relations, lambda t, n: same({"text": f"a b {t}", "e1": [0, 1], "e2": [2, 3], "label": "r"})),
    "score": (
        lambda path, encoding: list(scored.read_cases([path, path], encoding)),
        lambda t, n: ({"reference": "r", "candidate": t}, (t, ["r"])),
    ),
}
# And for the formats that are lines: the file's text, and what should be read, from some words.
LINE_READERS = {
    "lines": (read_texts, lambda ws: ("".join(f"{w}\n" for w in ws), [{"text": w} for w in ws])),
    "vocabulary": (
        lambda path, encoding: read_vocabulary(path),
        lambda ws: ("\n".join(["[UNK]", "[CLS]", "[SEP]", *ws]) + "\n\n", ["[UNK]", "[CLS]", "[SEP]", *ws]),
    ),
    "conll": (
        read_tagged,
        lambda ws: ("".join(f"{w} O\n" for w in ws) + "\n", [{"words": ws, "tags": ["O"] * len(ws)}]),
    ),
    "conllu": (
        read_tagged,
        lambda ws: (
            "".join(f"{n}\t{w}\t_\tX" + "\t_" * 6 + "\n" for n, w in enumerate(ws, 1)),
            [{"words": ws, "tags": ["X"] * len(ws)}],
        ),
    ),
    "semeval": (
        read_relations,
        lambda ws: (
            "".join(f'{n}\t"<e1>{w}</e1> <e2>b</e2>"\nr\nComment:\n\n' for n, w in enumerate(ws)),
            [{"id": str(n), "text": f"<e1>{w}</e1> <e2>b</e2>", "label": "r"} for n, w in enumerate(ws)],
        ),
    ),
    "cmrc": (
        squad.read_file,
        lambda ws: (
            json.dumps([{"context_text": w, "qas": [{"query_text": "?"}]} for w in ws], indent=1, ensure_ascii=False),
            [{"id": str(n), "question": "?", "context": w} for n, w in enumerate(ws, 1)],
        ),
    ),
}
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "gb18030"]
savings = st.tuples(
    st.sampled_from([("utf-8", "", None), *((name, "\ufeff", None) for name in MARKED), ("gb18030", "", "gb18030")]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([bytes, gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0)]),
)
texts = st.lists(st.text("a é好,;\t\n\"'[", max_size=5).map("w{}好".format), min_size=1, max_size=4)


def saved(text, saving):
    (codec, mark, flag), line_end, compress = saving
    return compress((mark + text.replace("\n", line_end)).encode(codec)), flag


@pytest.mark.parametrize("reader", TABLE_READERS)
@settings(max_examples=20)
@given(texts, savings, st.sampled_from([",", ";", "\t", "jsonl", "json"]), st.booleans(), st.booleans())
def test_any_table_saved_as_text_gives_its_rows(save, reader, texts, saving, form, quote_all, decorated):
    read, make = TABLE_READERS[reader]
    rows, expected = zip(*(make(text, n) for n, text in enumerate(texts)), strict=True)
    if form.startswith("json"):
        text = json.dumps(rows, indent=1) if form == "json" else "\n".join(map(json.dumps, rows))
    else:
        header, *body = grid(rows)
        if decorated:  # a title, an index column, a loud header and an empty row
            header, body = ["", *(f"{name.upper()} " for name in header)], [[n, *row] for n, row in enumerate(body)]
        title = [["Export", *[""] * (len(header) - 1)], [""] * len(header)] * decorated
        text = as_csv([*title, header, *body], form, csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
        if form == "\t":  # if each line of a row has a whole row's tabs, the file is also a GLUE file with lone quotes
            spans = (as_csv([row], form).splitlines() for row in body)
            assume(not any(s[1:] and all(line.count("\t") == len(header) - 1 for line in s) for s in spans))
    content, encoding = saved(text, saving)
    assert read(save(content, f"data.{form if len(form) > 1 else 'csv'}"), encoding) == list(expected)


@pytest.mark.parametrize("reader", TABLE_READERS)
@settings(max_examples=2)
@given(texts)
def test_xlsx_and_parquet_give_the_same_rows(save, reader, texts):
    read, make = TABLE_READERS[reader]
    rows, expected = map(list, zip(*(make(text, n) for n, text in enumerate([*texts, "0好"])), strict=True))
    assert read(save(as_xlsx([["Export"], [], *grid(rows)]), "data.xlsx"), None) == expected
    assert read(save(as_parquet(rows), "no ending"), None) == expected


@pytest.mark.parametrize("reader", LINE_READERS)
@settings(max_examples=12)
@given(st.lists(st.text("aé好,;\"'#", max_size=4).map("w{}".format), min_size=1, max_size=4), savings)
def test_any_file_of_lines_gives_its_content(save, reader, words, saving):
    read, make = LINE_READERS[reader]
    text, expected = make(words)
    if reader == "vocabulary" and saving[0][2]:  # which takes no --encoding
        saving = (("utf-8", "", None), *saving[1:])
    content, encoding = saved(text, saving)
    assert read(save(content), encoding) == expected


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*b'\n\t,"{}[]:1 \0\xff', b"text", b"label", b"words", b"<e1>"]), max_size=14))
def test_no_content_gives_a_traceback(save, parts):
    content = b"".join(part if isinstance(part, bytes) else bytes([part]) for part in parts)
    for name in ("data.txt", "data.csv"):
        path = save(content, name)
        for read, _ in (*TABLE_READERS.values(), LINE_READERS["vocabulary"]):
            try:
                assert isinstance(read(path, None), list)
            except InputError as error:
                assert path in str(error)


# Encodings, labels and cells


def test_an_encoding_that_cannot_be_told_is_asked_for(save):
    text = "text,label\na,1\ncafé,0\n"
    with pytest.raises(InputError, match=r"line 3: this is not utf-8.*--encoding=cp1252"):
        read_labelled(save(text.encode("cp1252")))
    with pytest.raises(InputError, match=r"line 3: this is not utf-8.*--encoding=cp1252"):
        files.read_text(save(text.encode("cp1252")))
    with pytest.raises(InputError, match=r"NUL.*--encoding=utf-16-le"):
        read_texts(save("\na\n".encode("utf-16-le")))
    assert read_labelled(save(text.encode("cp1252")), "cp1252")[1]["text"] == "café"
    assert read_labelled(save(text), "cp1252")[1]["text"] == "cafÃ©"  # the flag is obeyed, and nothing is guessed
    assert read_labelled(save("\ufeff" + text), "cp1252")[1]["text"] == "café"
    with pytest.raises(InputError, match="--encoding=klingon is unknown"):
        read_labelled(save(text), "klingon")


def test_text_that_starts_like_utf_7s_mark_is_read_as_it_stands(save):
    assert read_texts(save("+/v8 a+b\n")) == [{"text": "+/v8 a+b"}]


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": pa.Codec("zstd").compress}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_compression_is_told_by_content_in_files_pipes_and_remote_paths(save, ending):
    plain, rows = b"text\na\nb\n", [{"text": "a"}, {"text": "b"}]
    packed = bytes(COMPRESSORS[ending](plain[:7])) + bytes(COMPRESSORS[ending](plain[7:]))  # as `cat` joins them
    assert read_texts(save(packed, f"data.csv.{ending}")) == read_texts(save(plain, f"data.csv.{ending}")) == rows
    with files.writing(f"ram://packed/{ending}.csv") as stream:
        stream.write(packed)
    assert read_texts(f"ram://packed/{ending}.csv") == rows
    reading, writing = os.pipe()
    os.write(writing, packed)
    os.close(writing)
    assert files.read_text(f"/dev/fd/{reading}") == plain.decode()
    os.close(reading)


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_damaged_archive_is_refused(save, ending):
    packed = bytes(COMPRESSORS[ending](str(list(range(1000))).encode()))
    for damaged in (packed[:-5], packed[:12] + b"\xff" * 50 + packed[62:]):
        with pytest.raises(InputError, match=r"data\.txt is damaged or cut short"):
            read_texts(save(damaged))


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("text,label\na,café\nb,cafe\u0301\n", ["café", "café"]),
        ("text,label\na,\uff11\nb,1.000e+00\nc,2E1\n", ["1", "1.000e+00", "2E1"]),
        ("text,label\na,\uff11\nb,2.000e+00\n", ["1", "2"]),
        ("\ufefftext,label\na,x\n\ufefftext,label\nb,y\n", ["x", "y"]),
        ("Input,,Output\nid,text,label\n1,a,x\n", ["x"]),
    ],
)
def test_one_class_in_several_spellings(save, content, labels):
    assert [row["label"] for row in read_labelled(save(content))] == labels


@pytest.mark.parametrize("cell", ['["a", "it\'s"]', "['a', \"it's\"]", "['a'\n \"it's\"]"])
def test_lists_as_json_python_and_numpy_write_them(cell):
    assert structured(cell) == ["a", "it's"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('""""\tO\n","\tO\n', ['"', ","]),
        ('"a"\t"O"\n"b"\t"O"\n""\t""\n', ["a", "b"]),
        ('"hi"\tO\n","\tO\n', ['"hi"', '","']),
        ("My corpus\n\nTag\tWord\tNote\nO\ta\tx\nO\tb\ty\n", ["a", "b"]),
    ],
)
def test_conll_from_a_spreadsheet(save, content, words):
    assert read_tagged(save(content)) == [{"words": words, "tags": ["O", "O"]}]


def test_a_table_of_questions_with_bare_answers(save):
    rows = squad.read_file(save("Question,Context,Answer,Answer start\nWho?,Ann left,Ann,0.0\nWhy?,So,,\n", "a.csv"))
    assert [row["answers"] for row in rows] == [[{"text": "Ann", "answer_start": 0}], []]


def test_an_empty_row_keeps_candidates_beside_their_references(save):
    paths = [save(as_xlsx([["text"], ["a"], [], ["c"]]), "a.xlsx"), save("x\ny\nz\n")]
    assert list(scored.read_cases(paths, None)) == [("a", ["x"]), ("", ["y"]), ("c", ["z"])]


# Workbooks and Parquet

SHEET = [["text", "label"], ["a", "x"]]
FORMULA = [["text", "label", "unused"], ["a", "=1+1", "#DIV/0!"]]


def test_a_sheets_values_become_text(save):
    cells = [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 1, 31, 9, 30), 3.0, True, None, "a_x000D_\nb"]
    content = as_xlsx([list("abcdef"), cells], patch=(b'ref="A1:F2"', b'ref="A1"'))  # with a wrong size
    ((number, row),) = tables.InputFile(save(content)).table()
    assert (number, list(row.values())) == (2, ["2024-01-31", "2024-01-31 09:30:00", "3", "TRUE", "", "a\nb"])


def test_a_formula_gives_its_saved_result_and_an_unused_error_does_no_harm(save):
    content = as_xlsx(FORMULA, patch=(b"</f>", b"</f><v>2</v>"))
    assert read_labelled(save(content)) == [{"text": "a", "label": "2"}]


def test_notes_and_hidden_sheets_are_passed_over_aloud(save, said):
    content = as_xlsx([["Read me"]], [], SHEET, [*SHEET, ["b", "y"]], hidden=[3])
    assert read_labelled(save(content)) == [{"text": "a", "label": "x"}]
    assert "read the sheet 's2', and not 's0', 's3'" in said()


def test_parquets_values_become_jsons(save):
    columns = {"day": [datetime.date(2024, 1, 31)], "ns": pa.array([1], pa.timestamp("ns")), "whole": [3.0]}
    columns |= {"single": pa.array([0.1], pa.float32()), "nan": [float("nan")], "bytes": ["é".encode()]}
    ((_, row),) = tables.InputFile(save(as_parquet(columns))).table()
    assert json.dumps(list(row.values())) == '["2024-01-31", "1970-01-01 00:00:00.000000001", 3, 0.1, null, "\\u00e9"]'


def test_hugging_faces_class_numbers_become_names(save):
    tags = {"feature": {"_type": "ClassLabel", "names": ["O", "B-X"]}, "_type": "List"}
    content = as_parquet([{"tokens": ["a", "b"], "ner_tags": [1, 0]}], {"ner_tags": tags})
    assert read_tagged(save(content)) == [{"words": ["a", "b"], "tags": ["B-X", "O"]}]
    features = {"label": {"_type": "ClassLabel", "names": ["negative", "positive"]}}
    content = as_parquet([{"sentence": "a", "label": 1}], features)
    assert TABLE_READERS["glue"][0](save(content))[0]["label"] == "1"


def test_relations_are_recognised_in_a_workbook(save):
    assert relations.holds_relations(save(as_xlsx([SHEET[0], ["<e1>a</e1> <e2>b</e2>", "r"]])))
    assert not relations.holds_relations(save(as_xlsx(SHEET)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_xlsx(SHEET, SHEET), "several sheets: 's0', 's1'"),
        (lambda: as_xlsx([]), "is empty"),
        (lambda: as_xlsx(FORMULA), "row 2: B2 is a formula with no saved result"),
        (lambda: as_xlsx(FORMULA, patch=(b"</f>", b"</f><v>0</v>")), "row 2: B2 is a formula with no saved result"),
        (lambda: as_xlsx([*SHEET, ["#REF!", "y"]]), "row 3: A3 holds the error #REF!"),
        (lambda: as_xlsx([*SHEET, [], ["b"]]), "row 4: the label is missing"),
        (lambda: as_xlsx([*SHEET, ["b", "y", "note"]]), "row 3: this row has 3 cells.*Name the extra column"),
        (lambda: as_xlsx(SHEET)[:-50], "cut short"),
        (lambda: as_parquet({"text": ["a", None], "label": [0, 1]}), "row 2: 'text' is missing"),
        (lambda: as_parquet({"text": ["a"]})[:-3], "cut short"),
        (lambda: gzip.compress(as_parquet({"text": ["a"]})), "is a Parquet file.*not in a pipe or an archive"),
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1", "is an xls workbook"),
    ],
)
def test_a_binary_tables_fault_is_named(save, make, message):
    with pytest.raises(InputError, match=f"data.txt.*{message}"):
        read_labelled(save(make()))


def test_a_reader_of_text_names_the_format_that_it_was_given(save):
    with pytest.raises(InputError, match="is an xlsx workbook"):
        read_vocabulary(save(as_xlsx(SHEET)))
    assert read_texts(save("PAR1 is a gene\n")) == [{"text": "PAR1 is a gene"}]


# Limits


@pytest.mark.parametrize(
    ("limit", "read", "fits", "beyond", "message"),
    [
        ("LINE", read_texts, "a\n" + "b" * 30 + "\n", "a\n" + "b" * 31, "line 2: the line"),
        ("LINE", read_texts, as_parquet({"text": ["b" * 30]}), as_parquet({"text": ["b" * 31]}), "row 1: a cell"),
        ("DOCUMENT", read_texts, '[{"text": "a"}]', '[{"text": "a"},\n{"text": "abcd"}]', ""),
        ("DOCUMENT", squad.read_file, '{"question":"q","context":"c"}', '{"question":"q","context":"cc"}', ""),
        ("CONFIG", files.read_json, "{}" + " " * 28, "{}" + " " * 29, ""),
        ("VOCABULARY", read_vocabulary, "[UNK]\n[CLS]\n[SEP]\n" + "a\n" * 27, "a\n" * 31, ""),
        ("SENTENCE", read_tagged, "a O\n" * 30, "a O\n" * 31, "line 1: the sentence"),
        ("COLUMNS", read_texts, "text" + "\tx" * 29 + "\na" + "\t" * 29, "text" + "\tx" * 30, "line 1: the row"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isupper() else "",
)
def test_each_limit_is_exact(save, monkeypatch, limit, read, fits, beyond, message):
    monkeypatch.setattr(limits, limit, 30)
    read(save(fits))
    with pytest.raises(InputError, match=f"data.txt.*{message} has more than 30 "):
        read(save(beyond))


@pytest.mark.parametrize(
    "make",
    [
        lambda: gzip.compress(b"a" * 2_000_000),
        lambda: bz2.compress(b"\n" * 2_000_000),
        lambda: as_xlsx(SHEET, patch=(b"<sheetData>", b"<sheetData>" + b" " * 2_000_000)),
        lambda: as_parquet({"text": ["a" * 2_000_000]}, compression="zstd", write_statistics=False),
        lambda: as_parquet({"text": ["a" * 2000] * 1000}, write_statistics=False),  # a dictionary of one entry
    ],
)
def test_a_bomb_is_refused(save, monkeypatch, make):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", 100_000)
    with pytest.raises(InputError, match="unpacks to more than 200 times"):
        read_texts(save(make()))


def test_a_sheet_may_not_go_on_for_ever(save, monkeypatch):
    monkeypatch.setattr(limits, "SHEET_ROWS", 2)
    assert len(read_labelled(save(as_xlsx(SHEET)))) == 1
    with pytest.raises(InputError, match="'s0' has more than 2 rows"):
        read_labelled(save(as_xlsx([*SHEET, ["b", "y"]])))


def test_a_corpus_is_read_in_pieces_beyond_the_limits(save, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", 10)
    monkeypatch.setattr(limits, "LINE", 10)
    assert list(files.read_lines(save(gzip.compress(b"a" * 200_000)), limit=1000)) == ["a" * 1000] * 200


@pytest.mark.parametrize("content", ["[" * 100_000, '{"a": ' + "1" * 5000 + "}"], ids=["deep", "digits"])
@pytest.mark.parametrize("read", [files.read_json, squad.read_file, read_texts])
def test_json_that_python_cannot_hold_is_an_input_error(save, read, content):
    with pytest.raises(InputError, match="line 1: not valid JSON"):
        read(save(content, "data.json"))


@pytest.mark.parametrize(("header", "row"), [(b"", b"a\n"), (b"id,text\n", b"1,a\n"), (b"", b'{"text": "a"}\n')])
def test_predicts_input_streams(header, row):
    reading, writing = os.pipe()
    os.write(writing, header + row * 250)  # and the pipe stays open, so reading to its end would never return
    assert next(inputs.read_inputs(f"/dev/fd/{reading}", RowFormat(), Columns()))["text"] == "a"
    os.close(reading)
    os.close(writing)


def test_the_manual_states_the_limits(pytestconfig):
    page = (pytestconfig.rootpath / "docs/reference/limits.md").read_text()
    for name in ("LINE", "DOCUMENT", "CONFIG", "VOCABULARY", "SENTENCE", "COLUMNS", "SHEET_ROWS", "EXPANSION"):
        assert f"| {getattr(limits, name):,} " in page
