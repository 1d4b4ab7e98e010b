"""Our tokenizer gives the ids, offsets and word numbers of transformers' Rust tokenizer."""

import unicodedata

import pytest
import transformers
from hypothesis import given, settings, strategies as st
from support import differing_characters, real_tokenizers
from tokenizers import normalizers, pre_tokenizers

from minibert import BertTokenizer

both_vocabularies = pytest.mark.parametrize("checkpoint", ["bert-base-uncased", "bert-base-cased"])
EVERYTHING = {"return_offsets_mapping": True, "return_special_tokens_mask": True}


def assert_same(ours, theirs, *texts, **options):
    got, expected = (tokenizer(*texts, **EVERYTHING, **options) for tokenizer in (ours, theirs))
    assert dict(got) == dict(expected)
    assert ours(*texts, **options)["input_ids"] == expected["input_ids"]
    for row in range(len(expected.encodings)):
        assert got.word_ids(row) == expected.word_ids(row)
        assert got.sequence_ids(row) == expected.sequence_ids(row)
        assert got.tokens(row) == expected.tokens(row)


def unicode_versions_disagree(char):
    """Whether Python's and Rust's Unicode tables say different things of a character.

    This asks each library's tables directly, and runs none of our code.
    """
    category = unicodedata.category(char)
    cleaner = normalizers.BertNormalizer(True, False, False, False)
    stripper = normalizers.BertNormalizer(False, False, True, False)
    decomposed = unicodedata.normalize("NFD", char)
    python = (
        category in ("Cc", "Cf", "Co"),
        category.startswith("P"),
        "".join(part for part in decomposed if unicodedata.category(part) != "Mn"),
        char.lower(),
    )
    rust = (
        cleaner.normalize_str(char) == "",
        len(pre_tokenizers.BertPreTokenizer().pre_tokenize_str(f"a{char}a")) == 3,
        stripper.normalize_str(char),
        normalizers.Lowercase().normalize_str(char),
    )
    # BERT has rules of its own for these, which no Unicode version excuses.
    return python != rust and not char.isascii() and char != "\ufffd"


@both_vocabularies
def test_every_code_point_alone_and_inside_a_word(checkpoint, within):
    ours, theirs = real_tokenizers(checkpoint)
    characters = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
    found = differing_characters(ours, theirs, characters)
    assert [ascii(char) for char in found if not unicode_versions_disagree(char)] == []
    within(
        f"{checkpoint}: share of code points, all from Unicode versions ({len(found)})",
        len(found) / len(characters),
        1e-3,
    )


TRICKY = [
    *"abcXYZ09 \t\n\r.,'#$-[]é\u0301\u0327ßΣςİıǅﬁ中文한ガ",
    *"\u200b\u200d\u00a0\u3000\u2028\x00\x0b\x1c\x85\ufffd\u0378😀",
    *"\u302e\u1b44\U0001d165\U0001d16d≠",  # marks that NFD reorders; a symbol that it splits
    *["[MASK]", "[SEP]", "[UNK]", "[mask]", "##", "the ", "unaffable", "ing", "z" * 49],
]
tricky_text = st.lists(st.sampled_from(TRICKY), max_size=25).map("".join)
any_text = st.text(
    st.characters(codec="utf-8").filter(lambda char: not unicode_versions_disagree(char))
)


@both_vocabularies
@settings(max_examples=500)
@given(text=tricky_text | any_text, split_special_tokens=st.booleans())
def test_any_text(checkpoint, text, split_special_tokens):
    assert_same(*real_tokenizers(checkpoint), text, split_special_tokens=split_special_tokens)


@both_vocabularies
@given(words=st.lists(tricky_text, max_size=6))
def test_pre_split_words(checkpoint, words):
    assert_same(*real_tokenizers(checkpoint), words, is_split_into_words=True)


letters = st.lists(st.sampled_from(["a", "b", "feeel", ","]), min_size=1, max_size=12).map(" ".join)


@settings(max_examples=400)
@given(
    rows=st.lists(st.tuples(letters, letters), min_size=1, max_size=3),
    as_pairs=st.booleans(),
    cut_side=st.sampled_from(["left", "right"]),
    options=st.fixed_dictionaries(
        {
            "add_special_tokens": st.booleans(),
            "max_length": st.integers(9, 24),
            "stride": st.integers(0, 2),
            "padding": st.sampled_from([False, True, "max_length"]),
            "padding_side": st.sampled_from(["left", "right"]),
            "return_overflowing_tokens": st.booleans(),
        }
    ),
)
def test_pairs_truncation_windows_and_padding(rows, as_pairs, cut_side, options):
    tokenizers = real_tokenizers()
    texts = [list(column) for column in zip(*rows, strict=True)][: 1 + as_pairs]
    try:
        for tokenizer in tokenizers:
            tokenizer.truncation_side = cut_side
        assert_same(*tokenizers, *texts, truncation=True, **options)
    finally:
        for tokenizer in tokenizers:
            tokenizer.truncation_side = "right"


@pytest.mark.parametrize("strategy", ["only_first", "only_second"])
def test_truncating_one_text_of_a_pair(strategy):
    options = {"max_length": 13, "stride": 2, "return_overflowing_tokens": True}
    assert_same(*real_tokenizers(), "a b c d e f g", "h i j k l m", truncation=strategy, **options)


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("strip_accents", [None, True, False])
@pytest.mark.parametrize("space_cjk", [True, False])
def test_every_setting(lowercase, strip_accents, space_cjk):
    options = {
        "do_lower_case": lowercase,
        "strip_accents": strip_accents,
        "tokenize_chinese_chars": space_cjk,
    }
    pair = [
        kind.from_pretrained("bert-base-cased", **options)
        for kind in (BertTokenizer, transformers.BertTokenizer)
    ]
    assert_same(*pair, ["Résumé ガス 한 cafe\u0301", "ΟΔΟΣ İZ 中文x", "한's cafe\u0301 中x"])


def test_added_tokens_here_and_through_each_others_files(tmp_path):
    kinds = (BertTokenizer, transformers.BertTokenizer)
    ours, theirs = (kind.from_pretrained("bert-base-uncased") for kind in kinds)
    for tokenizer, folder in ((ours, "ours"), (theirs, "theirs")):
        tokenizer.add_tokens(["zorb", "zorbs", "Quux", "new york", "É中", "하"])
        tokenizer.add_special_tokens({"additional_special_tokens": ["<Q>"]})
        tokenizer.save_pretrained(tmp_path / folder)
    ours_from_theirs = BertTokenizer.from_pretrained(tmp_path / "theirs")
    theirs_from_ours = transformers.AutoTokenizer.from_pretrained(tmp_path / "ours")

    @given(
        st.lists(
            st.sampled_from([*TRICKY[:40], "zorb", "s", "QUUX", "New York", "e中", "<Q>", "<q>"])
        ).map("".join)
    )
    def check(text):
        assert_same(ours, theirs, text)
        assert_same(ours_from_theirs, theirs_from_ours, text)
        assert ours_from_theirs.encode(text) == theirs.encode(text)

    check()


@both_vocabularies
@given(
    ids=st.lists(st.integers(100, 2500) | st.integers(0, 28000)),
    skip=st.booleans(),
    clean=st.booleans(),
)
def test_decoding(checkpoint, ids, skip, clean):
    options = {"skip_special_tokens": skip, "clean_up_tokenization_spaces": clean}
    ours, theirs = real_tokenizers(checkpoint)
    assert ours.decode(ids, **options) == theirs.decode(ids, **options)
