"""A knowledge graph's files, as people and programs save them."""

import pytest

from bert_tf.data.datasets.triples import Graph, Triple, read_names, read_triples
from bert_tf.errors import InputError

TRIPLES = [Triple("Washington,_D.C.", "capital_of", "USA"), Triple("南京", "位于", "江苏")]
PLAIN = "Washington,_D.C.\tcapital_of\tUSA\n南京\t位于\t江苏\n"


@pytest.fixture
def save(tmp_path):
    def write(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / "file")

    return write


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\t", " \t").replace("\n", "\t\r\n\r\n").encode("utf-16"),
        PLAIN.replace("南京", "\ufeff南京"),
        "Head\tRelation\tTail\n" + PLAIN,
        "subject\tpredicate\tobject\tlabel\n" + PLAIN.replace("\n", "\t1\n") + "a\tb\tc\t-1\n",
        "head_id\ttail_id\trel\nWashington,_D.C.\tUSA\tcapital_of\nhead_id\ttail_id\trel\n南京\t江苏\t位于\n",
        '"Washington,_D.C."\t"capital_of"\t"USA"\n"南京"\t"位于"\t"江苏"\n',
        '"Washington,_D.C.",capital_of,USA\n南京,位于,江苏\n',
    ],
    ids=range(8),
)
def test_every_way_of_saving_gives_the_same_triples(save, content):
    assert read_triples(save(content), None) == TRIPLES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "a b c\n", "line 3 is .'a b c'.. Write a head"),
        ("a b c\n" + PLAIN, "line 1 is .'a b c'.. Write a head"),
        ("id\thead\trelation\ttail\n1\ta\tb\tc\n", "line 1 looks like a header"),
        (PLAIN + "a\t\tc\n", "line 3 is"),
        (PLAIN + "a\tb\tc\t2019\n", "line 3: the fourth cell is '2019'"),
        ("a\tb\tc\t0\n", "no true triples"),
        ("\n", "no true triples"),
    ],
    ids=range(7),
)
def test_a_faulty_file_is_named(save, content, message):
    with pytest.raises(InputError, match=message):
        read_triples(save(content), None)


def test_a_later_triple_of_column_names_is_a_triple(save):
    rows = read_triples(save("a\tb\tc\n\nobject\trelation\tsubject\t1\nd\te\tf\t1\n"), None)
    assert rows == [tuple("abc"), ("object", "relation", "subject"), tuple("def")]


def test_texts_keep_their_own_quotes_and_lose_a_spreadsheets(save, tmp_path):
    texts = {"01": 'reform; "it was late"', "02": ""}
    assert read_names(save('01\treform; "it was late"\n02\t\n'), None) == texts
    assert read_names(save('01\t"reform; ""it was late"""\n02\t\n02\n'), None) == texts
    assert read_names(save("cafe\u0301\ta\n"), None) == {"caf\xe9": "a"}
    assert read_names(save(""), None) == read_names(str(tmp_path / "absent"), None) == {}
    with pytest.raises(InputError, match="line 2: an earlier line gives '01' another text"):
        read_names(save("01\ta\n01\tb\n"), None)


def test_names_that_the_file_of_texts_lacks_get_a_warning(caplog):
    triple = Triple("00260881", "part_of", "7")
    assert Graph([triple], [], {}, {}).statement(triple) == {"text": "00260881 part of", "text_pair": "7"}
    assert not caplog.text
    Graph([triple], [], {"260881": "reform", "7": "law"}, {})  # a spreadsheet has dropped the zeros
    assert "entity2text.txt has no text for 1 of 2 names, such as '00260881'" in caplog.text


def test_the_baseline_counts_training_triples_alone():
    graph = Graph([Triple(*"arb"), Triple(*"arc"), Triple(*"drb")], [Triple(*"are")], {}, {})
    assert graph.by_frequency([Triple(*"arb"), Triple(*"are"), Triple(*"bra")]) == [3 * 3, 3 * 1, 1 * 1]
