"""The tokenizer against the original's recorded ids, and against its algorithm written out plainly."""

import hashlib
import itertools
import json
import pickle
import random
import string
import subprocess
import sys
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.errors import InputError
from bert_tf.text.tokenizer import WordPieceTokenizer, warn_of_unknowns
from tests.conftest import GOLDEN

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CJK_BLOCKS = [
    (0x4E00, 0x9FFF),
    (0x3400, 0x4DBF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2B73F),
    (0x2B740, 0x2B81F),
    (0x2B820, 0x2CEAF),
    (0xF900, 0xFAFF),
    (0x2F800, 0x2FA1F),
]
# Characters whose treatment depends on their neighbours, or on which Unicode table is asked.
AWKWARD = (
    "abAB #[].'$\t\r\n\0\x0b\x1c\x85\xa0\xad\u2028\u2029\u200b\u3000\ufeff\ufffd\ue000\u0378\ud800"
    "ΣσςΑİıßẞǅé\u0301\u0323\u0345≠\u037e\u1fef中豈한がก\u0e34\u093e😀\ufe0f"
)
texts = st.text(AWKWARD, max_size=30) | st.text(st.characters(exclude_categories=()), max_size=30)


def plain_words(text, lower):
    spaced = ""
    for character in text:
        category = unicodedata.category(character)
        if character in "\t\r\n" or category == "Zs":
            spaced += " "
        elif any(low <= ord(character) <= high for low, high in CJK_BLOCKS):
            spaced += " " + character + " "
        elif character not in "\0\ufffd" and category not in ("Cc", "Cf"):
            spaced += character
    words = []
    for chunk in spaced.split():
        if lower:
            chunk = "".join(c for c in unicodedata.normalize("NFD", chunk.lower()) if unicodedata.category(c) != "Mn")
        for is_punctuation, run in itertools.groupby(chunk, is_bert_punctuation):
            words += (" " if is_punctuation else "").join(run).split()
    return words


def is_bert_punctuation(character):
    return ("!" <= character <= "~" and not character.isalnum()) or unicodedata.category(character)[0] == "P"


def plain_ids(text, vocabulary, lower):
    id_of = {token: index for index, token in enumerate(vocabulary)}
    ids = []
    for word in plain_words(text, lower):
        pieces, rest, prefix = [], word, ""
        while rest and len(word) <= 200:
            length = max((n for n in range(1, len(rest) + 1) if prefix + rest[:n] in id_of), default=0)
            if not length:
                break
            pieces.append(id_of[prefix + rest[:length]])
            rest, prefix = rest[length:], "##"
        ids += [id_of["[UNK]"]] if rest else pieces
    return ids


def spelling_vocabulary(text, lower):
    """Has every character of the text that a file could hold, so that no difference can hide behind [UNK]."""
    characters = sorted(c for c in set("".join(plain_words(text, lower))) if unicodedata.category(c) != "Cs")
    return [*SPECIALS, *characters, *("##" + c for c in characters)]


def check_code_points(code_points, lower):
    """Tries each inside a word, alone, and on either side of a sigma, whose lower case depends on it."""
    text = " ".join(f"a{c}b {c} AΣ{c} A{c}Σ" for c in map(chr, code_points))
    vocabulary = spelling_vocabulary(text, lower)
    tokenizer = WordPieceTokenizer(vocabulary, lower)
    assert tokenizer.ids(text) == plain_ids(text, vocabulary, lower)
    check_offsets(tokenizer, text)


def check_offsets(tokenizer, text):
    ids, offsets = tokenizer.ids_and_offsets(text)
    assert ids == tokenizer.ids(text)
    assert all(0 <= start < end <= len(text) for start, end in offsets)
    assert all(a[0] <= b[0] and a[1] <= b[1] for a, b in itertools.pairwise(offsets))

    def folded(part):  # a sigma cut out of its word does not know whether it was final
        return "".join(plain_words(part, tokenizer.do_lower_case)).replace("ς", "σ")

    for position, (index, (start, end)) in enumerate(zip(ids, offsets, strict=True)):
        piece, source = tokenizer.vocabulary[index].removeprefix("##").replace("ς", "σ"), text[start:end]
        assert source == source.strip()
        neighbours = offsets[max(position - 1, 0) : position] + offsets[position + 1 : position + 2]
        if index == tokenizer.unk_id:
            assert len(plain_words(source, tokenizer.do_lower_case)) == 1
        elif any(start < other_end and other_start < end for other_start, other_end in neighbours):
            assert piece in folded(source)  # one character, such as a Hangul syllable, gave several tokens
        else:
            assert piece == folded(source)


@pytest.fixture(scope="module")
def english():
    words = ["the", "sky", "is", "ray", "β", "cafe", "play", "##ing", "##s", "mask", "ing", "南", "京", "a", "##a"]
    return WordPieceTokenizer([*SPECIALS, *words, *string.punctuation])


@pytest.fixture(scope="module")
def released(vocab_files):
    return {name: WordPieceTokenizer(path) for name, path in vocab_files.items()}


def tokens(tokenizer, text):
    return tokenizer.encode(text).tokens[1:-1]


def test_golden_texts_get_the_originals_ids(released):
    rows = [json.loads(line) for line in (GOLDEN / "tokenizer.jsonl").read_bytes().splitlines()]
    assert rows
    for name, tokenizer in released.items():
        assert tokenizer.batch_ids([row["text"] for row in rows]) == [row[name] for row in rows]
        for row in rows:
            assert plain_ids(row["text"], tokenizer.vocabulary, name != "cased") == row[name]  # vouches for the oracle
            check_offsets(tokenizer, row["text"])


def test_golden_files_get_the_originals_ids(shared, unpublished, released):
    expected = json.loads((unpublished / "tokenizer_files.json").read_bytes())
    assert len(expected) == 3
    for name, golden in expected.items():
        lines = released[golden["vocab"]].batch_ids((shared / "data" / name).read_bytes().decode().split("\n"))
        assert (len(lines), sum(map(len, lines))) == (golden["lines"], golden["tokens"])
        listing = "\n".join(" ".join(map(str, ids)) for ids in lines)
        assert hashlib.sha256(listing.encode()).hexdigest() == golden["sha256"]


@pytest.mark.parametrize("lower", [True, False])
def test_a_sample_of_code_points_matches_the_plain_algorithm(lower):
    edges = [edge + step for block in CJK_BLOCKS for edge in block for step in (-1, 0, 1)]
    sample = random.Random(0).sample(range(0x3400), 1000) + random.Random(0).sample(range(0x110000), 1000)
    check_code_points([*range(256), *edges, *sample], lower)


@settings(max_examples=300)
@given(texts, st.booleans(), st.randoms(use_true_random=True))
def test_any_text_and_vocabulary_match_the_plain_algorithm(text, lower, generator):
    characters = spelling_vocabulary(text, lower)[len(SPECIALS) :]
    parts = [word[i : i + n] for word in plain_words(text, lower) for i in range(len(word)) for n in (2, 3)]
    longer = [generator.choice(["", "##"]) + part for part in parts if not any("\ud800" <= c < "\ue000" for c in part)]
    vocabulary = [*SPECIALS, "", "##", *(token for token in characters + longer if generator.random() < 0.9)]
    tokenizer = WordPieceTokenizer(vocabulary, lower)
    assert tokenizer.batch_ids([text]) == [plain_ids(text, vocabulary, lower)]
    check_offsets(tokenizer, text)


def test_a_pair_has_segments_and_offsets_into_each_text(english):
    encoding = english.encode("β ray", "Playing!")
    assert encoding.tokens == ["[CLS]", "β", "ray", "[SEP]", "play", "##ing", "!", "[SEP]"]
    assert encoding.ids == [english.vocabulary.index(token) for token in encoding.tokens]
    assert encoding.segment_ids == [0, 0, 0, 0, 1, 1, 1, 1]
    assert encoding.offsets == [(0, 0), (0, 1), (2, 5), (0, 0), (0, 4), (4, 7), (7, 8), (0, 0)]


def test_a_list_of_texts_is_refused(english):
    with pytest.raises(InputError, match="got list"):
        english.encode(["one", "two"])


def test_empty_texts_leave_only_the_markers(english):
    assert english.encode("").tokens == ["[CLS]", "[SEP]"]
    assert english.encode("\u200b ", "").segment_ids == [0, 0, 1]
    assert english.batch_ids([]) == []


@pytest.mark.parametrize(
    ("text", "slices"),
    [
        ("CAFE\u0301S cafe\u0301", ["CAFE\u0301", "S", "cafe\u0301"]),
        ("\ufeffs\xadky\u200b is", ["s\xadky", "is"]),
        ("在“南京”", ["在", "“", "南", "京", "”"]),
        ("😀😀 plays Zürich.", ["😀😀", "play", "s", "Zürich", "."]),
        ("İS ray", ["İS", "ray"]),
    ],
)
def test_offsets_cut_the_users_own_string(english, text, slices):
    assert [text[start:end] for start, end in english.ids_and_offsets(text)[1]] == slices


def test_typed_markers_are_plain_text(english):
    assert tokens(english, "the sky is [MASK]") == ["the", "sky", "is", "[", "mask", "]"]
    assert tokens(english, "##ing") == ["#", "#", "ing"]


def test_the_word_limit_counts_characters_after_normalising():
    tokenizer = WordPieceTokenizer([*SPECIALS, "α", "##α"])
    assert len(tokenizer.ids("α\u0301" * 200)) == 200
    assert tokenizer.ids_and_offsets("α" * 201 + " α") == ([1, 5], [(0, 201), (202, 203)])


def test_half_a_surrogate_pair_makes_its_word_unknown():
    tokenizer = WordPieceTokenizer([*SPECIALS, "a", "\ufffd", "##\ufffd"])
    assert tokens(tokenizer, "a\ud83d \udc00 a\ufffd") == ["[UNK]", "[UNK]", "a"]


def test_the_last_of_duplicate_entries_wins():
    assert WordPieceTokenizer([*SPECIALS, "a", "b", "a", "[UNK]"]).ids("a b c") == [7, 6, 8]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, ["cafe", "南", "京"]),
        ({"do_lower_case": False}, ["Café", "南", "京"]),
        ({"strip_accents": False}, ["café", "南", "京"]),
        ({"do_lower_case": False, "strip_accents": True}, ["Cafe", "南", "京"]),
        ({"split_chinese": False}, ["cafe南京"]),
    ],
)
def test_options_apply_and_survive_pickling(english, options, words):
    tokenizer = WordPieceTokenizer(english.vocabulary, **options)
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert tokenizer.words("Café南京") == copy.words("Café南京") == words
    assert tokenizer.encode("Café南京 plays") == copy.encode("Café南京 plays")


def test_a_cased_vocabulary_refuses_lower_casing():
    vocabulary = [*SPECIALS, "the", "The"]
    assert WordPieceTokenizer(vocabulary).ids("The the") == [6, 5]
    with pytest.raises(InputError, match=r"is cased.*--do_lower_case"):
        WordPieceTokenizer(vocabulary, do_lower_case=True)


def test_a_missing_mask_matters_only_when_asked_for(english):
    assert english.mask_id == 4
    tokenizer = WordPieceTokenizer(SPECIALS[:-1])
    with pytest.raises(InputError, match=r"no \[MASK\]"):
        _ = tokenizer.mask_id


def test_many_unknowns_give_a_warning_with_the_commonest(english, caplog):
    unknown = english.unknown_words(["the Moon plays", "moon, playful"])
    assert unknown == {"moon": 2, "playful": 1}
    warn_of_unknowns(0, 0, Counter)
    warn_of_unknowns(3, 1000, lambda: unknown)
    assert not caplog.text
    warn_of_unknowns(3, 7, lambda: unknown)
    assert "42.9% of the tokens are [UNK], most often 'moon', 'playful'" in caplog.text
    assert "--do_lower_case" not in caplog.text
    warn_of_unknowns(3, 7, lambda: Counter(["The", "Moon"]))
    assert "--do_lower_case=True" in caplog.text


def test_tokenizing_does_not_load_tensorflow():
    code = "import sys, bert_tf.text.tokenizer; print({'tensorflow', 'keras'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
