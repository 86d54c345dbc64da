"""The readers of what embeddings are trained on: pairs, grades, BEIR folders and plain documents."""

import json

import pytest

from bert_tf import InputError
from bert_tf.api.inputs import labelled
from bert_tf.data.datasets.readers import reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.tasks.retrieval.task import Retrieval

PAIR = {"text": "q", "text_pair": "p"}
TRIPLE = "where is it\tIt is here.\tIt was sold.\nwho has it\tAnn has it.\tBob is out.\n"


def read(path, **options):
    return reader_for(Retrieval, TableOptions(**options)).read_file(path)


@pytest.mark.parametrize(
    ("name", "content", "row"),
    [
        ("a.csv", "text,text_pair,negative\nq,p,n\n", PAIR | {"negative": ["n"]}),
        ("a.tsv", "positive\tanchor\tnegative_1\tnegative_2\np\tq\t\tn\n", PAIR | {"negative": ["n"]}),
        ("a.txt", "anchor,positive\nq,p\n", PAIR),
        ("a.jsonl", [{"query": "q", "pos": ["p"], "neg": ["m"], "neg_scores": [3]}], PAIR | {"negative": ["m"]}),
        ("a.csv", "question,context,answer,answer_start\nq,p,a,0\nr,s,b,7\n", PAIR),
        ("a.csv", "qid,query,docId,passage\n7,q,12,p\n3,r,40,s\n", PAIR),
        ("a.csv", "问题,答案\n好,差\n", {"text": "好", "text_pair": "差"}),
        ("a.csv", "text,category\nq,x\nr,y\n", {"text": "q", "label": "x"}),
        ("a.csv", "query,passage,score\nq,p,1\nr,s,1.0\n", PAIR),
        ("a.csv", 'query,passage\nq,"[1, 2]"\n', {"text": "q", "text_pair": "[1, 2]"}),
        ("a.csv", "query,positive\nq,\"[{'title': 't', 'text': 'p'}]\"\n", PAIR),
        ("a.tsv", TRIPLE, {"text": "where is it", "text_pair": "It is here.", "negative": ["It was sold."]}),
    ],
)
def test_the_usual_tables_are_read(saved, name, content, row):
    assert read(saved(name, content))[0] == row


def test_passages_may_be_objects_and_each_positive_gets_a_row(saved):
    def passages(*texts):
        return [{"title": "t", "text": text, "score": 9} for text in texts]

    row = {"question": "q", "answer": "a", "negative_ctxs": passages("easy"), "hard_negative_ctxs": passages("hard")}
    table = saved("a.jsonl", [row | {"positive_ctxs": passages("p", "r")}, row | {"positive_ctxs": []}])
    wanted = [{"text": "q", "text_pair": match, "negative": ["hard", "easy"]} for match in "pr"]
    assert read(table) == read(table, text_column="question", text_pair_column="positive_ctxs") == wanted


def test_negatives_are_found_without_a_header_or_named_by_a_flag(saved):
    numbered = {"text_column": "1", "text_pair_column": "2"}
    assert read(saved("a.tsv", TRIPLE), **numbered)[1]["negative"] == ["Bob is out."]
    assert "negative" not in read(saved("a.tsv", TRIPLE), **numbered, negative_column="")[1]
    assert "negative" not in read(saved("a.tsv", "where is it\tIt is in the hall.\twiki\n"), **numbered)[0]
    assert read(saved("a.csv", "query,passage,wrong\nq,p,n\n"), negative_column="wrong") == [PAIR | {"negative": ["n"]}]


@pytest.mark.parametrize(
    ("content", "grades"),
    [
        ("sentence1,sentence2,relatedness\na,b,80\nc,d,15\n", [80, 15]),
        ("sentence1,sentence2,year,gold\na,b,2012,4\nc,d,2013,0\n", [4, 0]),
        ("text_a;text_b;Bewertung\na;b;4,5\nc;d;0\n", [4.5, 0]),
        ("句子1,句子2,人工\n好,很好,1\n好,差,0\n", [1, 0]),
        ("id,qid1,qid2,question1,question2,same\n0,1,2,a,b,yes\n1,3,4,c,d,No\n", [1, 0]),
        ("A dog runs.\tA dog is running.\t4.8\nA dog runs.\tIt snows.\t0\n", [4.8, 0]),
        ('query,passages,labels\nq,"[""p"", ""n""]","[1, 0]"\n', [1, 0]),
    ],
)
def test_grades_are_found_under_any_name(saved, content, grades):
    assert [row["label"] for row in read(saved("a.csv", content))] == grades


def test_a_tuples_third_item_is_a_grade_if_it_is_a_number():
    rows = labelled("train", [("a", "b", 0.5), ("c", "d", 0)], reader_for(Retrieval))
    assert rows == [{"text": "a", "text_pair": "b", "label": 0.5}, {"text": "c", "text_pair": "d", "label": 0}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sentence1,sentence2,label\na,b,neutral\nc,d,entailment\n", "every pair would count as a match"),
        ("query,passage,views\na,b,120\nc,d,0\n", "numbers in 'views'.*--label_column=views"),
        ("query,passage,page\na,b,1\nc,d,3\n", "numbers in 'page'"),
        ("text1,text2,distance\na,b,0.1\nc,d,0.9\n", "numbers in 'distance'"),
        ("text1,text2,ann,bob\na,b,1,2\nc,d,4,4\n", "numbers in 'ann', 'bob'"),
        ("text1,text2,topic,verdict\na,b,x,1\nc,d,x,0\n", "numbers in 'verdict'"),
        ("text1,text2,score\na,b,0\nc,d,0\n", "no pair matches"),
        ("text1,text2,score\na,b,0\nc,d,2\ne,f,high\ng,h,\ni,j,1\n", "(?s)line 4: the label 'high'.*line 5.*missing"),
        ("query,pos,neg,score\na,b,c,1\nd,e,f,2\n", "both negatives and grades"),
        ("question,answer,topic\na,b,1\nc,d,2\ne,f,7\n", "both pairs and classes"),
        ("one,two\na,b\n", "neither an obvious match"),
        ("text,reply\nThe first one is here. And a second one.,b\n", "neither an obvious match"),
        ("text,text_pair\na,b\nc,\n", "line 3: 'text_pair' is empty"),
        ('{"query": "q", "pos": [{"words": "p"}]}', r"holds \{'words': 'p'\}, which is not text.*pos.0.words"),
        ('{"query": "q", "pos": "p", "neg": [["n"]]}', r"'neg' holds \['n'\], which is not text"),
        ('{"query": "q", "passages": [{"text": "p", "is_selected": 1}, {"text": "n"}]}', "a field 'is_selected'"),
        ("text\nToo short\n", "too short to make pairs"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved("a.csv", content))


def test_flags_say_that_all_pairs_match_or_leave_the_others_out(saved):
    table = saved("a.csv", "sentence1,sentence2,label\na,b,0\nq,['p'],1\n")
    assert read(table, ignore_labels=("0",)) == [PAIR]
    assert read(table, label_column="") == [{"text": "a", "text_pair": "b"}, PAIR]


def test_a_named_label_grades_the_pairs_unless_it_holds_classes(saved):
    table = saved("a.csv", "question,answer,area,votes\nq,p,cards,30\nr,s,loans,2\n")
    assert read(table, label_column="area")[0] == {"text": "q", "label": "cards"}
    assert read(table, label_column="votes")[0] == PAIR | {"label": 30, "is_query": True}


@pytest.fixture
def beir(tmp_path):
    corpus = [{"_id": n, "title": "Title" if n == 1 else "", "text": f"d{n}"} for n in range(4)]
    for name, rows in (("corpus", corpus), ("queries", [{"_id": f"q{n}", "text": f"query {n}"} for n in range(3)])):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/train.tsv").write_text("query-id\tcorpus-id\tscore\nq0\t1\t2\nq0\t2\t0\n")
    (tmp_path / "qrels/dev.tsv").write_text("q1\t0\t1\n")
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq2\t0\t1\n")
    return tmp_path


def test_a_beir_folder_is_joined_through_the_split_that_suits_each_file(beir):
    reader = reader_for(Retrieval)
    (train,), (dev,), (test,) = reader.read_file(beir), reader.read_file(beir), reader.read_file(beir, False)
    assert train.pop("corpus").texts == ("d0", "Title d1", "d2", "d3")
    assert train == {"text": "query 0", "text_pair": "Title d1", "relevance": 2, "negative": ["d2"], "id": "q0"}
    assert (dev["id"], test["id"], reader_for(Retrieval()).read_file(beir)[0]["id"]) == ("q1", "q2", "q2")
    assert read(beir / "qrels/dev.tsv")[0]["text"] == "query 1"


def test_a_beir_split_is_never_both_trained_and_scored_on(beir):
    for name in ("dev", "test"):
        (beir / f"qrels/{name}.tsv").unlink()
    (reader := reader_for(Retrieval)).read_file(beir)
    with pytest.raises(InputError, match="would serve as two"):
        reader.read_file(beir)


def test_a_beir_folder_never_trains_on_its_test_split_unasked_nor_loses_a_judgement(beir):
    (beir / "qrels/train.tsv").write_text("query-id\tcorpus-id\tscore\nq0\t1\t1\nq0\t9\t1\n")
    with pytest.raises(InputError, match=r"line 3: .*corpus.jsonl has no text with the id '9'"):
        read(beir)
    (beir / "qrels/train.tsv").unlink()
    with pytest.raises(InputError, match=r"has no qrels/train.tsv"):
        read(beir)


ENGLISH = ["The pump runs at night.", "Dr. Lee checks it on Mondays."]
CHINESE = ["水泵在夜里运转。", "李医生每周一检查它。"]


@pytest.mark.parametrize("layout", ["lines", "wrapped", "table", "folder"])
def test_plain_documents_give_each_sentence_and_the_rest_of_its_passage(saved, tmp_path, layout):
    documents = [" ".join(ENGLISH), "".join(CHINESE)]
    if layout == "folder":
        (path := tmp_path / "texts").mkdir()
        for number, document in enumerate(documents):
            (path / f"{number}.txt").write_text(document, encoding="utf-8")
    elif layout == "table":
        path = saved("a.jsonl", [{"title": "t", "text": document} for document in documents])
    else:
        wrapped = "\n\n".join(documents).replace("runs ", "runs\n").replace("夜里", "夜里\n")
        path = saved("a.txt", "\n".join(documents) if layout == "lines" else wrapped)
    assert read(path) == [
        {"text": one, "text_pair": other, "passage": document, "document": number}
        for number, (document, sentences) in enumerate(zip(documents, (ENGLISH, CHINESE), strict=True), 1)
        for one, other in (sentences, sentences[::-1])
    ]


def test_a_long_document_is_cut_into_passages_and_a_lone_sentence_into_halves(saved):
    sentences = [f"This is what the sentence with the number {n} says." for n in range(40)]
    rows = read(saved("a.txt", " ".join(sentences) + "\nOne sentence stands here, with no other beside it\n"))
    passages = list(dict.fromkeys(row["passage"] for row in rows[:40]))
    assert [row["text"] for row in rows[:40]] == sentences and " ".join(passages) == " ".join(sentences)
    assert len(passages) == 4 and not any(row["text"] in row["text_pair"] for row in rows)
    assert [row["text"] for row in rows[40:]] == ["One sentence stands here,", "with no other beside it"]


def test_a_passage_stays_within_a_paragraph_unless_each_line_is_one_sentence(saved):
    text = "\n".join([" ".join(ENGLISH), "".join(CHINESE), "", *ENGLISH[::-1]])
    passages = {row["passage"]: row["document"] for row in read(saved("a.txt", text))}
    assert passages == {" ".join(ENGLISH): 1, "".join(CHINESE): 1, " ".join(ENGLISH[::-1]): 2}


def test_lines_without_full_stops_are_not_joined_into_huge_sentences(saved):
    lines = [f"line {number} tells of a card that has not come yet" for number in range(60)]
    rows = read(saved("a.txt", "\n".join([*lines[:30], "", *lines[30:]])))
    assert [row["text"] for row in rows] == lines
