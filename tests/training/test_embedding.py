import random
import sys
from pathlib import Path

import pytest
import torch
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer
from support import NO_DROPOUT, contents, gap, gradient_gap, tiny_model, tiny_tokenizer
from torch.nn import functional
from training_support import CPU, QUICK, run_in_two_processes, sentence, write

from minibert import BertModel, Embedder, InputError, Pooling, Recipe, evaluate, finetune
from minibert.data.labelled import read_labelled
from minibert.data.memory import labelled_source
from minibert.training import loop
from minibert.training.distributed import join_process_group
from minibert.training.objectives import objective_for

TOPICS = {
    "cat": "dog",
    "paris": "france",
    "red": "green",
    "anna": "bob",
    "good": "great",
    "car": "go",
}
TEXTS = ["The cat sat on the mat.", "hi", "Anna lives in Paris"]
PROMPTED = Pooling(("cls",), True, 32, prompts={"query": "who: ", "document": "it: "})


def matching(count=11):
    rng = random.Random(0)
    topics = (list(TOPICS.items()) * count)[:count]
    return [
        (sentence(rng, a, length=3), sentence(rng, b, length=n % 4 + 2))
        for n, (a, b) in enumerate(topics)
    ]


def objective_of(model, rows, **options):
    dataset = read_labelled(labelled_source(rows, "train", "utf-8", True), "embedding")
    return objective_for(dataset)(Embedder(model, tiny_tokenizer(), **options), dataset, None)


def assert_same_vectors(folder, *prompts):
    ours, theirs = Embedder.from_pretrained(folder), SentenceTransformer(str(folder), device="cpu")
    for name in (None, *prompts):
        expected = theirs.encode(TEXTS, prompt_name=name, convert_to_tensor=True)
        assert gap(ours(TEXTS, prompt_name=name), expected) < 1e-5
    assert ours.pooling.similarity == theirs.similarity_fn_name
    assert ours.windower().max_length == theirs.max_seq_length
    return ours


@pytest.mark.parametrize(
    "pooling",
    [
        Pooling(),
        PROMPTED,
        Pooling(("max", "mean"), lowercase=True, similarity="dot", dimension=40),
        Pooling(("mean", "cls"), prompts={"a": "hi "}, default_prompt_name="a"),
        Pooling(("mean_sqrt_len_tokens",), similarity="manhattan"),
    ],
)
def test_a_saved_embedder_gives_its_vectors_here_and_in_sentence_transformers(pooling, tmp_path):
    embedder = Embedder(tiny_model(), tiny_tokenizer(), pooling=pooling, precision="float32")
    embedder.save_pretrained(tmp_path)
    assert gap(assert_same_vectors(tmp_path, *pooling.prompts)(TEXTS), embedder(TEXTS)) < 1e-5


def test_an_embedder_that_runs_in_int8_saves_its_full_weights_over_its_own_folder(tmp_path):
    Embedder(tiny_model(), tiny_tokenizer(), pooling=PROMPTED).save_pretrained(tmp_path)
    before = contents(tmp_path)
    Embedder.from_pretrained(tmp_path, precision="int8").save_pretrained(tmp_path)
    assert contents(tmp_path) == before


def test_scored_pairs_from_the_command_line(cli, base, tmp_path):
    def row(rng, n):
        a, b = rng.choice(list(TOPICS)), rng.choice(list(TOPICS))
        b = a if n % 2 else b
        return f"{sentence(rng, a, length=1)},{sentence(rng, TOPICS[b], length=1)},{5 * (a == b)}"

    rows = write(tmp_path / "a.csv", row, "sentence1,sentence2,score\n")
    before = evaluate(base, rows, task="embedding")["spearman"]
    options = "--epochs", 15, "--learning-rate", 5e-3, "--output", tmp_path / "out"
    cli("finetune", "--task", "embedding", "--model", base, "--train", rows, *options)
    embedder = assert_same_vectors(tmp_path / "out")
    cells = [line.split(",") for line in rows.read_text().splitlines()[1:]]
    alike = [embedder.similarity(a, b).item() for a, b, _ in cells]
    after = evaluate(tmp_path / "out", rows)["spearman"]
    assert after == pytest.approx(spearmanr(alike, [int(x) for *_, x in cells]).statistic, abs=1e-3)
    assert before < 0.3 < 0.8 < after


@pytest.mark.parametrize("as_object", [False, True])
def test_matching_pairs_keep_the_pooling_and_the_prompts(base, tmp_path, as_object):
    Embedder(BertModel.from_pretrained(base), tiny_tokenizer(), pooling=PROMPTED).save_pretrained(
        base
    )
    model = BertModel.from_pretrained(base) if as_object else base
    options = QUICK | {
        "epochs": 20,
        "learning_rate": 2e-3,
        "batch_size": 6,
        "eval": list(TOPICS.items()),
    }
    history = finetune(
        model,
        list(TOPICS.items()) * 8,
        tmp_path / "out",
        tokenizer=tiny_tokenizer(),
        task="embedding",
        **options,
    )
    assert history[0]["eval_mrr"] < history[-1]["eval_mrr"] == 1
    assert assert_same_vectors(tmp_path / "out", "query", "document").pooling == PROMPTED


def test_an_embedder_follows_its_training_and_is_scored_as_it_runs(base, tmp_path):
    embedder = Embedder.from_pretrained(base, precision="int8")
    assert evaluate(embedder, matching()) == evaluate(
        base, matching(), task="embedding", precision="int8"
    )
    finetune(embedder, matching(), tmp_path / "out", **QUICK)
    assert gap(embedder(TEXTS), Embedder.from_pretrained(tmp_path / "out")(TEXTS)) < 1e-5


def test_training_sees_the_vectors_of_inference_for_a_long_text_too():
    rows = [("the cat sat " * 30, "hi"), ("a dog", "anna lives in paris " * 20)]
    objective = objective_of(model := tiny_model(), rows, pooling=PROMPTED)
    vectors = objective.vectors(model, objective.all_examples)
    for side, name in enumerate(["query", "document"]):
        assert (
            gap(vectors[:, side], objective.task([x[side] for x in rows], prompt_name=name)) < 1e-6
        )


def test_a_repeated_text_is_no_negative():
    rows = [("cat", "dog"), ("paris", "dog"), ("cat", "go"), ("red", "green")]
    objective = objective_of(model := tiny_model(), rows)
    vectors = objective.vectors(model, objective.all_examples)
    logits = 20 * torch.cosine_similarity(vectors[:, None, 0], vectors[None, :, 1], dim=2)
    rivals = [[0, 3], [1, 2, 3], [2, 3], [3, 0, 1, 2]]  # each row's own answer comes first
    expected = sum(-logits[at, x].log_softmax(dim=0)[0] for at, x in enumerate(rivals)) / 4
    assert gap(objective.batch_loss(vectors, objective.all_examples), expected) < 1e-5


def test_each_query_is_ranked_against_the_whole_file():
    rows, embedder = matching(300), Embedder(tiny_model(), tiny_tokenizer())
    rows = list({a: b for b, a in {b: a for a, b in rows}.items()}.items())  # no repeats
    first, second = (functional.normalize(embedder(list(x))) for x in zip(*rows, strict=True))
    ranks = 1 + (first @ second.T).argsort(descending=True).argsort().diagonal()
    result = evaluate(embedder, rows + rows[:9])
    ranks = torch.cat([ranks, ranks[:9]])
    assert result["mrr"] == pytest.approx((1 / ranks).mean().item(), abs=1e-4)
    assert len(result.mistakes) == (ranks > 1).sum()


def gradient_of(rows, recipe, group):
    model = tiny_model(**NO_DROPOUT).double()
    objective = objective_of(model, rows)
    loss = loop.backward(
        loop.training_twin(model, group), objective, objective.all_examples, recipe, group
    )
    return model, group.sum(loss)[0]


@pytest.mark.parametrize("rows", [matching(), [(*x, n % 3) for n, x in enumerate(matching())]])
def test_accumulating_keeps_the_whole_batch(rows):
    (whole, loss), (split, summed) = (gradient_of(rows, Recipe(accumulate=x), CPU) for x in (1, 4))
    assert gradient_gap(split, whole) < 1e-10
    assert summed == pytest.approx(loss)


def test_both_runs_of_a_part_have_the_same_dropout(monkeypatch):
    objective, seen = objective_of(model := tiny_model(), matching()), []
    vectors = objective.vectors
    monkeypatch.setattr(objective, "vectors", lambda *x: seen.append(vectors(*x)) or seen[-1])
    loop.backward(
        loop.training_twin(model, CPU), objective, objective.all_examples, Recipe(accumulate=2), CPU
    )
    assert max(gap(seen[0], seen[2]), gap(seen[1], seen[3])) < 1e-5
    assert gap(seen[0], vectors(model, objective.all_examples[::2])) > 0.01


def in_two_processes(folder):
    with join_process_group(torch.device("cpu")) as group:
        for count in (11, 2):
            together, loss = gradient_of(matching(count), Recipe(accumulate=2), group)
            alone, expected = gradient_of(matching(count), Recipe(), CPU)
            assert gradient_gap(together, alone) < 1e-10
            assert loss == pytest.approx(expected)
        # The last batch has one row, so one process has nothing to do.
        finetune(folder / "base", matching(), folder / "two", task="embedding", batch_size=5)


def test_two_processes_keep_the_whole_batch(base, tmp_path):
    run_in_two_processes(__file__, tmp_path)
    assert Embedder.from_pretrained(tmp_path / "two")("hi").shape == (32,)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text1,text2,relatedness\na,b,1\nc,d,2\n", {}, "for pairs that all match, name none"),
        ("text,label\na,1\nb,2\n", {}, "--pair-column"),
        ("text1,text2,score\na,b,1\nc,d,1\n", {}, "same score"),
        ("text1,text2,score\na,b,1\nc,d,\n", {}, "line 3"),
        ("premise,hypothesis,label\na,b,neutral\nc,d,entailment\n", {}, "not a plain number"),
        ("anchor,positive\na,b\n", {}, "needs two pairs"),
        ("anchor,positive\na,b\nc,d\n", {"batch_size": 1}, "raise --batch-size"),
        ("anchor,positive\na,b\nc,d\n", {"eval": [("a", "b", 1)]}, "has scores"),
    ],
)
def test_doubtful_pairs_are_refused(base, tmp_path, content, options, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        finetune(base, tmp_path / "a.csv", tmp_path / "out", task="embedding", **options)


if __name__ == "__main__":  # as torchrun starts it
    in_two_processes(Path(sys.argv[1]))
