import json
import os
import subprocess
import sys
from collections import Counter
from itertools import islice, pairwise
from pydoc_data.topics import topics

import pytest
import tokenizers
import transformers
from hypothesis import given, strategies as st

from minibert import BertConfig, FillMask, InputError, learn_vocabulary, pretrain
from minibert.tokenizer.learning import joined, merges

MANUAL = "\n".join(dict.fromkeys(topics.values())).splitlines()  # of the Python language


def test_the_worked_example():
    counts = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    assert list(islice(merges(counts), 4)) == ["##es", "##est", "##ow", "low"]


def merges_by_counting_everything_again(word_counts):
    words = [([word[0], *("##" + x for x in word[1:])], n) for word, n in word_counts.items()]
    while counts := Counter(pair for word, n in words for pair in list(pairwise(word)) * n):
        best = min(counts, key=lambda pair: (-counts[pair], pair))
        words = [(joined(word, best, best[0] + best[1][2:]), n) for word, n in words]
        yield best[0] + best[1][2:]


@given(st.dictionaries(st.text("abc", min_size=1, max_size=9), st.integers(1, 4)))
def test_the_queue_and_the_index_change_no_merge(word_counts):
    assert list(merges(word_counts)) == list(merges_by_counting_everything_again(word_counts))


@given(st.lists(st.text(max_size=30), max_size=9), st.booleans())
def test_no_word_of_the_corpus_is_unknown(texts, lowercase):
    texts = ["a text", *texts]
    tokenizer = learn_vocabulary(texts, 2000, lowercase=lowercase)
    assert not any(tokenizer.unk_token in tokenizer.tokenize(x) for x in texts if "[UNK]" not in x)


@pytest.mark.parametrize("size", [400, 2000])
def test_unseen_text_takes_at_most_3_percent_more_tokens_than_with_the_rust_trainer(size):
    train, unseen = MANUAL[: len(MANUAL) * 3 // 4], "\n".join(MANUAL[len(MANUAL) * 3 // 4 :])
    theirs = tokenizers.BertWordPieceTokenizer()
    theirs.train_from_iterator(train, size, min_frequency=0, show_progress=False)
    ours = learn_vocabulary(train, size=size)
    assert len(ours) == theirs.get_vocab_size() == size
    assert len(ours.tokenize(unseen)) <= 1.03 * len(theirs.encode(unseen, add_special_tokens=False))


def test_neither_the_order_of_the_texts_nor_the_process_matters(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(MANUAL[:3000]), encoding="utf-8")
    command = [sys.executable, "-m", "minibert", "vocabulary", "--train", tmp_path / "a.txt"]
    options = ["--size", "900", "--cased", "--output", tmp_path / "out"]
    subprocess.run(command + options, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    ours = learn_vocabulary(reversed(MANUAL[:3000]), 900, lowercase=False)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert ours.get_vocab() == theirs.get_vocab()
    assert ours.encode("The Assert statement") == theirs.encode("The Assert statement")


def test_bert_from_nothing_but_a_text_file(cli, tmp_path):
    (book := tmp_path / "book.txt").write_text(
        "the cat sat on the mat .\nanna lives in paris .\n" * 60
    )
    cli("vocabulary", "--train", book, "--output", words := tmp_path / "words")
    options = "pretrain", "--model", words, "--train", book, "--output", tmp_path / "a", "--json"
    assert "add --from-scratch" in cli(*options, fails=True)
    printed = cli(*options, "--layers", 1, "--hidden-size", 64)
    assert FillMask.from_pretrained(tmp_path / "a").tokenizer.tokenize("Anna sat") == [
        "anna",
        "sat",
    ]
    config = BertConfig(
        num_hidden_layers=1, hidden_size=64, num_attention_heads=1, intermediate_size=256
    )
    history = pretrain(book, tmp_path / "b", tokenizer=learn_vocabulary(book), config=config)
    assert history == [json.loads(printed)]
    with pytest.raises(InputError, match="give config="):
        pretrain(book, tmp_path / "c", tokenizer=learn_vocabulary(book))


def test_mistakes_are_named_and_nothing_is_overwritten(cli, checkpoints, tmp_path):
    (empty := tmp_path / "empty.txt").write_text(" \n")
    (text := tmp_path / "a.txt").write_text("abc def")

    def learn(*options, output=tmp_path / "out", fails=True):
        return cli("vocabulary", "--output", output, "--train", *options, fails=fails)

    assert "no text in" in learn(empty)
    assert "alone take 17 pieces" in learn(text, "--size", 16)
    assert "no file missing" in learn("missing")
    assert "needs its own vocabulary" in learn(text, "--overwrite", output=checkpoints["bert"])
    assert not (tmp_path / "out").exists()
    learn(text, fails=False)
    assert "--overwrite" in learn(text)
    assert "overwrite its input" in learn(tmp_path / "out/vocab.txt", "--overwrite")
