"""What collators and the usual recipes ask of a tokenizer."""

import pickle

import pytest
import torch
import transformers
from hypothesis import given, strategies as st
from support import real_tokenizers

import minibert
from minibert import InputError

TEXTS = ["Zoltán's café, in Ouagadougou!", "hi", " a  [MASK] 世界 "]
CONTEXTS = ["It is one two three four five six seven eight nine ten.", "\u200b x", "Amzon"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padding": True, "padding_side": "left", "return_length": True},
        {"add_special_tokens": False, "return_attention_mask": None, "verbose": False},
        {"is_split_into_words": True},
        {"truncation": "only_second", "max_length": 20, "stride": 2, "padding": "max_length"}
        | {"return_overflowing_tokens": True, "return_length": True},
    ],
    ids=["plain", "left", "bare", "words", "windows"],
)
def test_every_look_up_equals_transformers(options):
    sides = [TEXTS, CONTEXTS]
    if options.get("is_split_into_words"):
        sides = [[text.split() for text in side] for side in sides]
    ours, theirs = (each(*sides, **options) for each in real_tokenizers())
    assert ours.data == theirs.data
    ours = pickle.loads(pickle.dumps(ours))
    for row, expected in enumerate(theirs.encodings):
        assert ours[row] == tuple(getattr(expected, name) for name in ours[row]._fields)
        for token, sequence in enumerate(expected.sequence_ids):
            for name in ["token_to_word", "token_to_sequence", "token_to_chars"]:
                wanted = None if sequence is None else getattr(theirs, name)(row, token)
                assert getattr(ours, name)(row, token) == wanted
        for at in ((row, index, sequence) for index in range(60) for sequence in (0, 1)):
            for name in ["char_to_token", "char_to_word", "word_to_tokens"]:
                assert getattr(ours, name)(*at) == getattr(theirs, name)(*at), (name, at)
            has_word = theirs.word_to_tokens(*at)
            assert ours.word_to_chars(*at) == (has_word and theirs.word_to_chars(*at))
    assert ours.char_to_token(2) == theirs.char_to_token(2)
    assert ours.word_to_tokens(0).end == theirs.word_to_tokens(0).end


def test_special_tokens_equal_transformers(pretrained, tmp_path):
    def changed(library):
        tokenizer = library.AutoTokenizer.from_pretrained(pretrained, extra_special_tokens=["<e>"])
        assert tokenizer.bos_token is tokenizer.eos_token_id is None
        assert tokenizer.add_special_tokens({"eos_token": "</s>"}) == 1
        tokenizer.pad_token = tokenizer.eos_token
        return tokenizer

    def facts(tokenizer):
        rows = tokenizer(["a <e> zorb </s> [MASK]", "a"], padding=True)["input_ids"]
        masks = [
            tokenizer.get_special_tokens_mask(x, already_has_special_tokens=True) for x in rows
        ]
        return rows, masks, tokenizer.special_tokens_map, tokenizer.get_added_vocab()

    ours = changed(minibert)
    assert facts(ours) == facts(changed(transformers))
    ours.save_pretrained(tmp_path)
    for library in (minibert, transformers):
        assert facts(library.AutoTokenizer.from_pretrained(tmp_path)) == facts(ours)


@pytest.fixture(scope="module")
def with_flags(pretrained, tmp_path_factory):
    theirs, folder = (
        transformers.AutoTokenizer.from_pretrained(pretrained),
        tmp_path_factory.mktemp("x"),
    )
    flags = {"zo": "single_word", "<l>": "lstrip", "<r>": "rstrip"}
    theirs.add_tokens([transformers.AddedToken(x, **{flags[x]: True}) for x in flags])
    theirs.save_pretrained(folder)
    return minibert.AutoTokenizer.from_pretrained(folder), theirs


@given(st.lists(st.sampled_from(["zo", "Zo", "<l>", "<r>", " ", "\n", "a", "_", "1", "-", "é"])))
def test_added_tokens_with_flags_equal_transformers(with_flags, parts):
    ours, theirs = (each("".join(parts), return_offsets_mapping=True) for each in with_flags)
    assert ours == theirs.data


def test_never_split(tmp_path):
    load = minibert.BertTokenizerFast.from_pretrained
    load("bert-base-uncased", never_split=["[unused1]", "cat"]).save_pretrained(tmp_path)
    for library in (minibert, transformers):
        tokens = library.BertTokenizer.from_pretrained(tmp_path).tokenize("a [unused1] category")
        assert tokens == ["a", "[unused1]", "category"]
    with pytest.raises(InputError, match="add_tokens"):
        load("bert-base-uncased", never_split=["covid-19"])


def test_rows_of_tensors_are_padded_as_tensors():
    rows = [{"input_ids": torch.tensor([5, 6, 7][:length])} for length in (1, 3)]
    ours, theirs = (each.pad(rows) for each in real_tokenizers())
    assert ours.copy().to("cpu").attention_mask.equal(theirs.attention_mask)
