"""Worked examples, and the places where other BERT tokenizers have gone wrong."""

import doctest
import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from support import PIECES, real_tokenizers, tiny_tokenizer

from minibert import BertTokenizer, CheckpointError, InputError
from minibert.tokenizer import caches, wordpiece


@pytest.fixture
def tokenizer():
    return real_tokenizers()[0]


def test_the_example_in_wordpiece():
    assert doctest.testmod(wordpiece) == (0, 1)


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("I feeel fine today", "i fee ##el fine today"),
        ("gogle amzon facebok", "go ##gle am ##zon face ##bo ##k"),
        ("appple imissyou zzzzz", "app ##ple im ##iss ##you z ##zz ##zz"),
        ("$5+x^2", "$ 5 + x ^ 2"),
        ("rain\nbow", "rain bow"),
        ("a\x0bb\x85c\x1cd", "abc ##d"),
        ("ΟΔΟΣ İZ", "ο ##δ ##ο ##σ i ##z"),
        ("résumé cafe\u0301", "resume cafe"),
        ("a\u0378b", "[UNK]"),
        ("a" * 100, "aaa" + " ##aa" * 48 + " ##a"),
        ("a" * 101, "[UNK]"),
        ("ca\ud800t", "cat"),
        ("It is[MASK].", "it is [MASK] ."),
        ("[mask]", "[ mask ]"),
    ],
    ids=ascii,
)
def test_pieces(tokenizer, text, pieces):
    assert tokenizer.tokenize(text) == pieces.split()


def test_a_sentence(tokenizer):
    assert len(tokenizer) == tokenizer.vocab_size == len(tokenizer.vocab) == 30522
    assert tokenizer("I know you") == {
        "input_ids": [101, 1045, 2113, 2017, 102],
        "token_type_ids": [0] * 5,
        "attention_mask": [1] * 5,
    }


def test_segments_of_a_padded_pair_ignore_a_typed_sep(tokenizer):
    batch = tokenizer("who [SEP] me", "you", padding="max_length", max_length=9)
    assert batch.token_type_ids == [0, 0, 0, 0, 0, 1, 1, 0, 0]


def test_special_tokens_can_be_read_as_text(tokenizer):
    assert tokenizer.tokenize("[MASK]", split_special_tokens=True) == ["[", "mask", "]"]


def test_offsets_index_the_original_text(tokenizer):
    text = "한's cafe\u0301 中x"
    offsets = tokenizer(text, return_offsets_mapping=True).offset_mapping[1:-1]
    assert [text[start:end] for start, end in offsets] == [*"한한한's", "cafe", "中", "x"]


def test_a_word_with_no_tokens_keeps_the_others_aligned(tokenizer):
    assert tokenizer(["red", "\u200b", "car"], is_split_into_words=True).word_ids() == [
        None,
        0,
        2,
        None,
    ]


@pytest.mark.parametrize("texts", [("",), (" ",), ("hi", "")])
def test_empty_text_is_the_same_alone_and_in_a_batch(tokenizer, texts):
    in_batch = tokenizer(*([text, "more"] for text in texts))
    assert tokenizer(*texts) == {name: rows[0] for name, rows in in_batch.items()}


def test_an_empty_batch(tokenizer):
    assert tokenizer([]).input_ids == []
    assert tokenizer([], padding=True, return_tensors="pt").input_ids.shape == (0, 0)


@pytest.mark.parametrize(
    ("checkpoint", "text", "decoded"),
    [
        ("bert-base-uncased", "we do not agree", "we do not agree"),
        ("bert-base-uncased", "l'avion", "l ' avion"),
        ("bert-base-cased", "Cửa", "Cửa"),
    ],
)
def test_decoding(checkpoint, text, decoded):
    tokenizer = real_tokenizers(checkpoint)[0]
    ids = tokenizer([text], return_tensors="pt").input_ids
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == [decoded]


def test_a_cased_vocabulary_keeps_accents_through_decoding():
    tokenizer = BertTokenizer([*PIECES, "A", "##ở", "##ử"])
    assert tokenizer.decode(tokenizer.encode("mở cửa")) == "[CLS] mở cửa [SEP]"


def test_tensors_and_pad(tokenizer):
    texts = ["I love you", "hi"]
    whole = tokenizer(texts, padding=True, return_tensors="pt").to("cpu")
    rows = [{**tokenizer(text), "label": 0.5} for text in texts]
    padded = tokenizer.pad(rows, return_tensors="pt")
    assert all(torch.equal(padded[name], whole[name]) for name in whole)
    assert padded["label"].dtype == torch.float32
    arrays = tokenizer(texts, padding=True, pad_to_multiple_of=8, return_tensors="np")
    assert (arrays.input_ids.shape, arrays.input_ids.dtype) == ((2, 8), np.int64)


def test_the_tokenizer_and_its_results_pickle(tokenizer):
    batch = pickle.loads(pickle.dumps(tokenizer))(["feeel", "hi"], padding=True)
    sent = pickle.dumps(batch)
    assert len(sent) < 1000
    assert pickle.loads(sent).word_ids(1) == [None, 0, None, None]


def test_a_splitter_pickles_with_its_cache():
    splitter = tiny_tokenizer().splitter()
    ids = splitter.ids("a b, c")
    assert pickle.loads(pickle.dumps(splitter)).ids("a b, c a") == [*ids, ids[0]]


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(caches, "CACHE_ENTRIES", 50)
    tokenizer = tiny_tokenizer()
    text = " ".join(map(str, range(500))) + " " + "a" * 60
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text
    assert len(tokenizer.splitter().cache) <= 50
    assert "a" * 60 not in tokenizer.splitter().cache


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["go " * 20], {"max_length": 10, "stride": 8, "truncation": True}, "8 tokens.*by 8"),
        (["a b c", "d"], {"max_length": 5, "truncation": "only_second"}, "cannot fit"),
        (["a"], {"max_length": 1}, "no room"),
        ([["a", "a b"]], {"return_tensors": "pt"}, "padding=True"),
        ([["a", "b"], ["c"]], {}, "as many"),
        ([None], {}, "must be a string"),
        ([["a", 3]], {}, "must be a string"),
        (["a b"], {"is_split_into_words": True}, "list of words"),
        (["a"], {"max_length": 12, "pad_to_multiple_of": 8}, "multiple of 8"),
        (["a"], {"padding": "yes"}, "padding must be"),
        (["a"], {"return_tensors": "tf"}, "'pt' or 'np'"),
    ],
)
def test_mistakes_are_named(tokenizer, arguments, options, message):
    with pytest.raises(InputError, match=message):
        tokenizer(*arguments, **options)


def test_an_unknown_argument_is_never_ignored(tokenizer):
    with pytest.raises(InputError, match="text_target"):
        tokenizer("hi", text_target="go")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_id_is_a_line_number_after_saving_too(tmp_path, newline):
    lines = [*PIECES[:5], "\u2028", "cat", "cat", "dog"]
    (tmp_path / "vocab.txt").write_bytes((newline.join(lines) + newline).encode())
    BertTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    for folder in (tmp_path, tmp_path / "again"):
        tokenizer = BertTokenizer.from_pretrained(folder)
        assert tokenizer.convert_ids_to_tokens(range(9)) == lines
        assert tokenizer.encode("cat dog") == [2, 7, 8, 3]


def test_a_cased_vocabulary_with_no_config_is_not_lowercased(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*PIECES, "Green", "Apple"]))
    assert BertTokenizer.from_pretrained(tmp_path).tokenize("Green Apple") == ["Green", "Apple"]


def test_padding_and_truncation_in_tokenizer_json_are_ignored(tmp_path):
    tiny_tokenizer().save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "tokenizer.json").read_text())
    saved |= {"truncation": {"max_length": 4}, "padding": {"strategy": {"Fixed": 128}}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(saved))
    assert len(BertTokenizer.from_pretrained(tmp_path).encode("go " * 9)) == 11


def test_another_kind_of_tokenizer_is_refused(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": {"type": "Unigram"}}))
    with pytest.raises(CheckpointError, match="Unigram"):
        BertTokenizer.from_pretrained(tmp_path)


@pytest.fixture
def saved(tmp_path):
    """A saved tokenizer, with entries of its files changed."""

    def saved(**changes):
        BertTokenizer([*PIECES, "[unused0]"]).save_pretrained(tmp_path)
        for name, entries in changes.items():
            path = tmp_path / f"{name}.json"
            content = json.loads(path.read_text()) if path.exists() else {}
            content.pop("added_tokens_decoder", None)  # older files have none
            for key, value in entries.items():
                is_part = isinstance(value, dict) and key in content
                content[key] = content[key] | value if is_part else value
            path.write_text(json.dumps(content))
        return tmp_path

    return saved


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokenizer_config": {"tokenizer_class": "BertJapaneseTokenizer"}}, "BertJapanese"),
        ({"tokenizer_config": {"tokenizer_class": "RoFormerTokenizer"}}, "RoFormer"),
        (
            {
                "tokenizer_config": {"tokenizer_class": None},
                "config": {"tokenizer_class": "EsmTokenizer"},
            },
            "Esm",
        ),
        ({"tokenizer_config": {"auto_map": {"AutoTokenizer": ["own.Mine", None]}}}, "own.Mine"),
        ({"tokenizer": {"pre_tokenizer": {"type": "Whitespace"}}}, "pre_tokenizer.*Whitespace"),
        ({"tokenizer": {"model": {"continuing_subword_prefix": "@@"}}}, "prefix '@@'"),
        ({"tokenizer_config": GENERIC, "tokenizer": {"post_processor": None}}, "post_processor"),
    ],
)
def test_a_tokenizer_that_would_give_other_ids_is_refused_by_name(saved, changes, message):
    with pytest.raises(CheckpointError, match=message):
        BertTokenizer.from_pretrained(saved(**changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"tokenizer_config": {"additional_special_tokens": ["[unused0]"]}},
        {
            "tokenizer_config": {},
            "special_tokens_map": {"additional_special_tokens": ["[unused0]"]},
        },
        {"tokenizer_config": {"extra_special_tokens": ["<new>", "[unused0]"]}},
        {"tokenizer_config": {"bos_token": "[unused0]", "eos_token": "<new>"}},
        {"tokenizer_config": {"tokenizer_class": "DistilBertTokenizer"}},
        {"tokenizer_config": {"tokenizer_class": "ElectraTokenizer"}},
        {"tokenizer_config": GENERIC | {"do_lower_case": False}},
    ],
)
def test_declared_tokens_and_other_classes_give_transformers_result(saved, tmp_path, changes):
    texts = "[unused0] The <new>", "cat"
    expected = dict(transformers.AutoTokenizer.from_pretrained(saved(**changes))(*texts))
    BertTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    for folder in (tmp_path, tmp_path / "again"):
        assert BertTokenizer.from_pretrained(folder)(*texts) == expected


def test_settings_and_tokens_are_checked():
    with pytest.raises(InputError, match=r"truncation_side.*'Left'"):
        BertTokenizer(PIECES, truncation_side="Left")
    tokenizer = tiny_tokenizer()
    assert tokenizer.add_tokens("") == 0
    assert tokenizer.add_tokens([transformers.AddedToken("zorb")]) == 1
    assert tokenizer.tokenize("a Zorb") == ["a", "zorb"]
    with pytest.raises(InputError, match="pass a string"):
        tokenizer.add_tokens([7])


def test_a_folder_that_names_no_class_is_read_by_the_class_that_is_asked(tmp_path):
    """Some Chinese ALBERTs have BERT's vocabulary."""
    (tmp_path / "vocab.txt").write_text("\n".join(PIECES))
    (tmp_path / "config.json").write_text('{"model_type": "albert"}')
    assert BertTokenizer.from_pretrained(tmp_path).tokenize("a cat") == ["a", "cat"]
