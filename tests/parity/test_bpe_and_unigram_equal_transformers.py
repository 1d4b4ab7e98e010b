"""The relatives' tokenizers give the ids, offsets, word numbers and decoding of transformers'."""

import json
import pickle
import random
import unicodedata
from functools import cache
from itertools import product

import pytest
import transformers
from hypothesis import example, given, settings, strategies as st
from support import PUBLISHED, differing_characters
from tokenizers import normalizers, pre_tokenizers

import minibert
from minibert import AutoTokenizer, CheckpointError
from minibert.tokenizer import caches

QUICK = ("roberta", "albert")  # one of each kind
each_tokenizer = pytest.mark.parametrize(
    "key", [x if x in QUICK else pytest.param(x, marks=pytest.mark.large) for x in PUBLISHED]
)
EVERYTHING = {"return_offsets_mapping": True, "return_special_tokens_mask": True}


@cache
def both(key, **options):
    return [
        x.AutoTokenizer.from_pretrained(PUBLISHED[key], **options) for x in (minibert, transformers)
    ]


def assert_same(ours, theirs, *texts, **options):
    got, expected = (each(*texts, **EVERYTHING, **options) for each in (ours, theirs))
    assert dict(got) == dict(expected)
    assert ours(*texts, **options)["input_ids"] == expected["input_ids"]
    for row, encoding in enumerate(expected.encodings):
        assert got.word_ids(row) == encoding.word_ids
        assert got.sequence_ids(row) == encoding.sequence_ids
        for skip in (False, True):
            assert ours.decode(encoding.ids, skip) == theirs.decode(encoding.ids, skip)


def unicode_versions_disagree(char):
    """Whether Python's and Rust's Unicode tables differ on it. This runs none of our code."""
    category = unicodedata.category(char)
    decomposed = unicodedata.normalize("NFKD", char)
    python = (
        category[0] == "L",
        category[0] == "N",
        "".join(part for part in decomposed if unicodedata.category(part)[0] != "M"),
        unicodedata.normalize("NFC", f"a{char}\u0301"),
        char.lower(),
    )
    split = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    rust = (
        len(split(f"a{char}")) == 1,
        len(split(f"1{char}")) == 1,
        normalizers.StripAccents().normalize_str(normalizers.NFKD().normalize_str(char)),
        normalizers.NFC().normalize_str(f"a{char}\u0301"),
        normalizers.Lowercase().normalize_str(char),
    )
    return python != rust


@pytest.mark.large
@pytest.mark.parametrize("key", ["roberta", "modernbert", "xlm-r", "albert"])
def test_every_code_point_alone_and_inside_a_word(key, within):
    ours, theirs = both(key)
    # Planes 4 to 13 are empty, and 15 and 16 are private. Of those, a sample shows all there is.
    codes = [*range(0xD800), *range(0xE000, 0x33000), *range(0xE0000, 0xE1000)]
    characters = list(map(chr, [*codes, *range(0x33000, 0x110000, 97)]))
    found = differing_characters(ours, theirs, characters, start="a ")
    assert [ascii(char) for char in found if not unicode_versions_disagree(char)] == []
    what = f"{key}: share of code points, all from Unicode versions ({len(found)})"
    within(what, len(found) / 0x110000, 1e-3)


TRICKY = [
    *"abcXYZ09 \t\n\r.,'#$-[]é\u0301\u0327ßΣςİıǅﬁ½中文한ガｶﾞ▁Ġำ\u0958\u093e",
    *"\u200b\u200d\u00a0\u3000\u2028\x00\x85\ufffd\u0378😀🏽",
    *["<mask>", "[MASK]", "</s>", "[SEP]", "<unk>", "  ", "     ", "\r\n", "\u1112\u1161\u11ab"],
    *["the ", " unaffable", "ing", "'s", "'LL", "``", "''", "n't", "z" * 49],
]
tricky_text = st.lists(st.sampled_from(TRICKY), max_size=25).map("".join)


@each_tokenizer
@settings(max_examples=400)
@given(text=tricky_text)
def test_any_text(key, text):
    assert_same(*both(key), text)


@pytest.mark.large
def test_offsets_where_nfc_splits_sorts_and_joins_accents():
    parts = "eéệ\u0301\u0327\u0323\u0344\u0958\u0f73하\u11ab"
    assert_same(*both("modernbert"), list(map("".join, product(parts, repeat=3))))


@each_tokenizer
def test_ids_are_the_same_with_offsets_and_when_the_caches_overflow(key, monkeypatch):
    """Half of the texts are printable ASCII, which takes shortcuts."""
    monkeypatch.setattr(caches, "CACHE_ENTRIES", 50)
    simple = [part for part in TRICKY if part.isascii() and part.isprintable()]
    choices = random.Random(0).choices
    texts = ["".join(choices(parts, k=n % 20)) for parts in (TRICKY, simple) for n in range(200)]
    ours, theirs = AutoTokenizer.from_pretrained(PUBLISHED[key]), both(key)[1]
    assert_same(ours, theirs, texts)
    held = [each for each in vars(ours.splitter()).values() if isinstance(each, caches.Cache)]
    assert held and all(len(each) <= 50 for each in held)


@each_tokenizer
@given(parts=st.lists(tricky_text, max_size=4), control=st.sampled_from("\x01\x0b\x1c\x7f"))
def test_control_characters(key, parts, control):
    ours, theirs = (each(control.join(parts)) for each in both(key))
    assert ours == dict(theirs) and ours.word_ids() == theirs.word_ids()


def test_offsets_stay_right_where_the_first_character_is_deleted():
    """transformers' are all one too low here."""
    text = "\x0bParis is"
    offsets = both("xlm-r")[0](text, return_offsets_mapping=True).offset_mapping
    assert [text[start:end] for start, end in offsets] == ["", "Paris", "is", ""]


@pytest.mark.parametrize("options", [{"add_prefix_space": True}, {"trim_offsets": False}], ids=str)
@given(text=tricky_text)
@example(text=" <mask>")
def test_robertas_options(options, text):
    assert_same(*both("roberta", **options), text)
    assert_same(*both("roberta", **options), text.split(" "), is_split_into_words=True)


@each_tokenizer
@pytest.mark.parametrize("side", ["left", "right"])
def test_pairs_windows_and_padding(key, side):
    texts = (
        ["Who wrote it?", "hi"],
        ["Ada Lovelace wrote it, in London, unbelievably long ago.", "a"],
    )
    windows = {"truncation": "only_second", "max_length": 14, "return_overflowing_tokens": True}
    for options in ({}, windows | {"stride": 2}, {"truncation": True, "max_length": 9}):
        # In later windows transformers gives segment 1 even to a model that has only segment 0.
        options |= {"return_token_type_ids": "stride" not in options}
        options |= {"padding": True, "padding_side": side}
        assert_same(*both(key), *texts, **options)
    ours, theirs = both(key)
    assert ours("a", "b").keys() == theirs("a", "b").keys()
    assert (len(ours), ours.special_tokens_map) == (len(theirs), theirs.special_tokens_map)


@each_tokenizer
def test_added_tokens_saving_and_pickling(key, tmp_path):
    text = "A Zorb  met zorbs <e> at the [MASK] <mask>, ½ an hour ago."
    ours, theirs = (
        x.AutoTokenizer.from_pretrained(PUBLISHED[key]) for x in (minibert, transformers)
    )
    for name, tokenizer in {"ours": ours, "theirs": theirs}.items():
        tokenizer.add_tokens(["Zorb", "zorbs"])
        tokenizer.add_special_tokens({"extra_special_tokens": ["<e>"]})
        tokenizer.save_pretrained(tmp_path / name)
    assert_same(pickle.loads(pickle.dumps(ours)), theirs, text, text)
    assert_same(ours, transformers.AutoTokenizer.from_pretrained(tmp_path / "ours"), text, text)
    for name in ("ours", "theirs"):
        assert_same(AutoTokenizer.from_pretrained(tmp_path / name), theirs, text, text)


def test_bpe_from_before_tokenizer_json(tmp_path):
    ours, theirs = both("roberta")
    theirs.backend_tokenizer.model.save(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "roberta"}')
    loaded = (x.AutoTokenizer.from_pretrained(tmp_path) for x in (minibert, transformers))
    assert_same(*loaded, "The capital of  France is <mask>.")
    merges = tmp_path / "merges.txt"
    merges.write_bytes(merges.read_bytes().replace(b"\n", b" \r\n"))
    assert AutoTokenizer.from_pretrained(tmp_path).encode("unaffable") == ours.encode("unaffable")
    merges.write_bytes(b"")
    with pytest.raises(CheckpointError, match=r"merges\.txt"):
        AutoTokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"normalizer": {"type": "Nmt"}}, "Nmt"),
        ({"pre_tokenizer": {"type": "Digits"}}, "Digits"),
        ({"post_processor": {"type": "ByteLevel"}}, "post_processor"),
        ({"model": {"type": "BPE", "vocab": {}, "merges": [], "byte_fallback": True}}, "fallback"),
    ],
)
def test_a_step_that_we_lack_is_refused_by_name(tmp_path, change, named):
    both("modernbert")[0].save_pretrained(tmp_path)
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | change))
    with pytest.raises(CheckpointError, match=named):
        AutoTokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize("key", ["roberta", "albert"])
def test_a_very_long_word(key):
    assert_same(*both(key), "abracadabra" * 5000)
