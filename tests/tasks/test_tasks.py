"""The task classes, on tiny checkpoints built here and on the real default ones."""

import copy
import json
import pickle
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from support import SENTENCES, gap, save_tiny, tiny_model, tiny_tokenizer

import minibert
from minibert import (
    CheckpointError,
    Classifier,
    Embedder,
    EntityTagger,
    FillMask,
    InputError,
    NextSentence,
    QuestionAnswerer,
)
from minibert.base.defaults import CHECKPOINTS, RERANKER
from minibert.tasks.answers import best_spans

FILLER = "the weather was mild and nothing much happened on that day . "  # twelve tokens
LONG = "the cat sat on the mat and the dog was not in the red car . " * 12
TEXTS = ["i love you", "", LONG, "hi", "anna lives in paris , bob in london"]
TAGS = dict(enumerate(["O", "B-PER", "I-PER"]))


@cache
def real(task):
    try:
        return task.from_pretrained()
    except CheckpointError as error:
        if task in (Classifier, QuestionAnswerer) and "fetch" in str(error):
            pytest.skip(str(error))
        raise


def tiny(task, precision="float32", **settings):
    model = tiny_model(task.model_class.__name__, **settings)
    return task(model, tiny_tokenizer(), precision=precision)


def leaves(result):
    """A result of any task, flattened for pytest.approx."""
    if isinstance(result, torch.Tensor):
        return result.flatten().tolist()
    if isinstance(result, list | dict) or hasattr(result, "__dataclass_fields__"):
        parts = (
            result
            if isinstance(result, list)
            else (result if isinstance(result, dict) else vars(result)).values()
        )
        return [leaf for part in parts for leaf in leaves(part)]
    return [result]


every_task = pytest.mark.parametrize(
    ("task", "settings", "columns"),
    [
        (FillMask, {}, [[f"[MASK] {text} [MASK]" for text in TEXTS]]),
        (NextSentence, {}, [TEXTS, TEXTS[::-1]]),
        (Embedder, {}, [TEXTS]),
        (Classifier, {"num_labels": 3}, [TEXTS]),
        (Classifier, {"num_labels": 1}, [TEXTS, TEXTS[::-1]]),
        (EntityTagger, {"id2label": TAGS}, [TEXTS]),
        (QuestionAnswerer, {}, [["who"] * len(TEXTS), TEXTS]),
    ],
)


@every_task
@pytest.mark.parametrize("precision", [None, "float32"])
def test_a_result_is_the_same_alone_and_in_any_batch(
    task, settings, columns, precision, monkeypatch
):
    monkeypatch.setattr("minibert.tasks.runner.CPU_BATCH_TOKENS", 150)
    run = tiny(task, precision, **settings)
    alone = [run(*row) for row in zip(*columns, strict=True)]
    assert leaves(run(*columns)) == pytest.approx(leaves(alone), abs=1e-5)
    assert len(run(*[[]] * len(columns))) == 0


@every_task
def test_a_model_object_answers_as_its_optimised_copy_whatever_its_state(task, settings, columns):
    outputs = {"return_dict": False, "output_hidden_states": True}
    model = tiny_model(task.model_class.__name__, **settings, **outputs).double().train()
    model.base_model.embeddings.eval()
    modes = [module.training for module in model.modules()]
    got = task(model, tiny_tokenizer())(*columns)
    assert leaves(got) == pytest.approx(leaves(tiny(task, **settings)(*columns)), abs=1e-5)
    assert [module.training for module in model.modules()] == modes


@every_task
@pytest.mark.parametrize("precision", [None, "float32", "int8"])
def test_a_task_can_be_copied_and_run_under_autocast(task, settings, columns, precision):
    run = tiny(task, precision, **settings)
    expected = run(*columns)
    for copied in (copy.deepcopy(run), pickle.loads(pickle.dumps(run))):
        assert leaves(copied(*columns)) == leaves(expected)
    with torch.autocast("cpu"):
        assert len(run(*columns)) == len(expected)


def test_a_task_follows_its_model_and_with_a_precision_does_not():
    model, tokenizer = tiny_model("BertForSequenceClassification"), tiny_tokenizer()
    follower, fixed = (
        Classifier(model, tokenizer),
        Classifier(model, tokenizer, precision="float32"),
    )

    def direct():
        return model(**tokenizer("i love you", return_tensors="pt")).logits.softmax(dim=1)[0]

    before = direct().tolist()
    (-direct()[0]).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    with minibert.mask_heads(model, {0: [0, 1]}):
        masked = direct().tolist()
        assert list(follower("i love you").scores.values()) == pytest.approx(masked)
    assert list(follower("i love you").scores.values()) == pytest.approx(direct().tolist())
    assert list(fixed("i love you").scores.values()) == pytest.approx(before)
    assert len({round(each[0], 3) for each in (before, masked, direct().tolist())}) == 3


def test_a_loaded_task_is_optimised_for_a_large_job_or_a_second_one(checkpoints):
    small, large = (Embedder.from_pretrained(checkpoints["bert"]) for _ in range(2))
    first = small("hi")
    assert not hasattr(small.runner.model, "optimizations")
    with torch.inference_mode(), torch.autocast("cpu"):
        large([LONG] * 10)
    assert gap(small("hi"), first) < 1e-5
    for task in (small, large):
        report = task.runner.model.optimizations
        assert report.applied and not report.skipped


def test_the_model_that_a_loaded_task_shows_is_the_one_that_it_keeps(checkpoints):
    task = Embedder.from_pretrained(checkpoints["bert"])
    model, stock = task.model, task("hi")
    with model.embeddings.register_forward_hook(lambda _, args, output: -output):
        assert gap(task("hi"), stock) > 0.01
    assert task.model is model and gap(task("hi"), stock) < 1e-5


def test_a_task_leaves_a_new_block_without_dropout_and_fit_to_train():
    class Cached(torch.nn.Dropout):
        scale = None

        def forward(self, x):
            self.scale = torch.ones(32) if self.scale is None else self.scale
            return super().forward(x) * self.scale

    model = tiny_model()
    task = Embedder(model, tiny_tokenizer())
    stock = task("hi")
    model.embeddings.dropout = Cached()  # it starts in training mode, unlike the model
    assert torch.equal(task("hi"), stock)
    assert model.embeddings.dropout.training and not model.training
    model(torch.tensor([[5, 6]]))[0].sum().backward()


class TestWindows:
    @pytest.mark.parametrize("task", [Embedder, Classifier])
    def test_the_last_word_counts_unless_truncated(self, task):
        run = tiny(task)
        texts = [LONG + "love", LONG + "hate"]
        assert leaves(run(texts[0])) != leaves(run(texts[1]))
        assert leaves(run(texts[0], truncate=True)) == leaves(run(texts[1], truncate=True))

    @pytest.mark.parametrize(
        ("settings", "pair", "combine"),
        [
            ({"num_labels": 1}, ["who"], np.max),
            ({"problem_type": "multi_label_classification"}, [], np.max),
            ({}, [], np.average),
        ],
    )
    def test_how_scores_are_combined(self, settings, pair, combine):
        run = tiny(Classifier, **settings)
        ids = [run.tokenizer.splitter().ids(text) for text in [*pair, LONG]]
        windows = (run.windower().pair if pair else run.windower().single)(*ids)
        each = [
            list(run(*pair, run.tokenizer.decode(ids[-1][w.span])).scores.values()) for w in windows
        ]
        weights = {"weights": [w.weight for w in windows]} if combine is np.average else {}
        assert list(run(*pair, LONG).scores.values()) == pytest.approx(
            combine(each, axis=0, **weights), abs=1e-5
        )


class TestFillMask:
    def test_paris(self):
        (guesses,) = real(FillMask)("The capital of France is [MASK].", top_k=3)
        assert [c.token for c in guesses] == ["paris", "lille", "lyon"]
        assert [c.score for c in guesses] == pytest.approx([0.4168, 0.0714, 0.0634], abs=1e-4)

    def test_masks_at_both_ends_of_a_long_text(self):
        text = f"She drank a cup of [MASK]. {FILLER * 60} Paris is the [MASK] of France."
        first, last = real(FillMask)(text)
        assert {first[0].token} < {"tea", "coffee"}
        assert last[0].token == "capital"

    def test_a_candidate_of_several_pieces_follows_the_chain_rule(self):
        fill = tiny(FillMask)

        def probability(text, token):
            return {c.token: c.score for c in fill(text, top_k=1000)[0]}[token]

        (scored,) = fill("the [MASK] sat", candidates=["cats", "dog"])
        assert {c.token: c.score for c in scored} == pytest.approx(
            {
                "dog": probability("the [MASK] sat", "dog"),
                "cats": probability("the [MASK] [MASK] sat", "cat")
                * probability("the cat [MASK] sat", "##s"),
            },
            rel=1e-4,
        )
        assert len(fill(LONG + "[MASK] " + LONG, candidates=["catsss"])[0]) == 1


def test_next_sentence_reads_where_the_texts_meet():
    follows = real(NextSentence)
    assert follows("It began to rain.", "We ran inside.") > 0.99
    assert follows("It began to rain.", "Penguins are flightless birds.") < 0.01
    run = tiny(NextSentence)
    assert run("hi " + LONG, LONG + "hi") == run(LONG, LONG) != run(LONG + "hi", LONG)


class TestEmbedder:
    def test_equals_sentence_transformers(self, within):
        texts = [*SENTENCES, "", FILLER * 20, FILLER * 40]
        expected = (
            SentenceTransformer(CHECKPOINTS["Embedder"]).encode(texts, convert_to_tensor=True).cpu()
        )
        embed = real(Embedder)
        assert embed.windower().max_length == 256
        within(
            "all-MiniLM-L6-v2: sentence vectors", gap(embed(texts, truncate=True), expected), 1e-5
        )
        assert embed(texts).norm(dim=1).tolist() == pytest.approx([1] * len(texts))

    def test_a_plain_bert_is_mean_pooled(self):
        hidden = tiny_model()(**tiny_tokenizer()("i love you", return_tensors="pt"))[0]
        assert gap(tiny(Embedder)("i love you"), hidden[0].mean(dim=0)) < 1e-5

    def sentence_model(self, folder, pooling, *more):
        kinds = [("", "Transformer"), ("1_Pooling", "Pooling"), *more]
        modules = [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (path, kind) in enumerate(kinds)
        ]
        (save_tiny(folder) / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        flags = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False} | {
            f"pooling_mode_{name}": True for name in pooling
        }
        (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
        return folder

    @pytest.mark.parametrize(
        "pooling",
        [["cls_token"], ["max_tokens"], ["mean_sqrt_len_tokens", "mean_tokens", "cls_token"]],
    )
    def test_pooling_follows_the_checkpoint_in_old_and_new_files(self, tmp_path, pooling):
        peer = SentenceTransformer(
            str(self.sentence_model(tmp_path / "old", pooling)), device="cpu"
        )
        peer.save(str(tmp_path / "new"), create_model_card=False)
        for folder in ("old", "new"):
            ours = Embedder.from_pretrained(tmp_path / folder, truncate=True)
            assert gap(ours(TEXTS), peer.encode(TEXTS, convert_to_tensor=True)) < 1e-5

    @pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
    @pytest.mark.parametrize("document", ["document", "passage"])
    def test_prompts_dimension_and_similarity_follow_the_checkpoint(
        self, tmp_path, similarity, document
    ):
        folder = self.sentence_model(tmp_path, ["mean_tokens"], ("2_Normalize", "Normalize"))
        settings = {
            "prompts": {"query": "who ", document: "the ", "other": "red "},
            "default_prompt_name": "other",
            "truncate_dim": 8,
            "similarity_fn_name": similarity,
        }
        (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
        peer, ours = (
            SentenceTransformer(str(folder), device="cpu"),
            Embedder.from_pretrained(folder),
        )
        texts = ["a cat", "bob lives in london"]
        for name in (None, "query"):
            expected = peer.encode(texts, prompt_name=name, convert_to_tensor=True)
            assert gap(ours(texts, prompt_name=name), expected) < 1e-5
        expected = peer.similarity(peer.encode_query("hi"), peer.encode_document(texts))[0]
        assert gap(ours.similarity("hi", texts), expected) < 1e-5
        with pytest.raises(InputError, match=r"no prompt 'Query'.*query"):
            ours(texts, prompt_name="Query")

    def test_what_we_lack_is_refused(self, tmp_path):
        with pytest.raises(CheckpointError, match="Dense"):
            Embedder.from_pretrained(
                self.sentence_model(tmp_path / "a", ["cls_token"], ("2_Dense", "Dense"))
            )
        with pytest.raises(CheckpointError, match="lasttoken"):
            Embedder.from_pretrained(self.sentence_model(tmp_path / "b", ["lasttoken"]))
        folder = self.sentence_model(tmp_path / "c", ["cls_token"])
        (folder / "sentence_bert_config.json").write_text('{"query_length": 32}')
        with pytest.raises(CheckpointError, match="query_length"):
            Embedder.from_pretrained(folder)


class TestClassifier:
    @pytest.mark.parametrize(
        "settings",
        [
            {"num_labels": 3},
            {"num_labels": 1},
            {"num_labels": 1, "problem_type": "regression"},
            {"num_labels": 3, "problem_type": "multi_label_classification"},
        ],
    )
    def test_scores_as_the_config_says(self, tmp_path, settings):
        save_tiny(tmp_path, "BertForSequenceClassification", **settings)
        expected = transformers.pipeline("text-classification", str(tmp_path), top_k=None)(
            {"text": "hi", "text_pair": "a cat"}
        )
        got = Classifier.from_pretrained(tmp_path)("hi", "a cat")
        assert got.scores == pytest.approx(
            {each["label"]: each["score"] for each in expected}, abs=1e-5
        )

    @pytest.mark.parametrize("labels", [1, 3])
    @pytest.mark.parametrize("activation", ["Identity", "Sigmoid", "Tanh", "ReLU"])
    def test_the_last_step_of_a_cross_encoder(self, tmp_path, activation, labels):
        folder = save_tiny(tmp_path / "a", "BertForSequenceClassification", num_labels=labels)
        peer = CrossEncoder(
            str(folder), activation_fn=getattr(torch.nn, activation)(), device="cpu"
        )
        peer.save(str(tmp_path / "b"), create_model_card=False)
        if activation == "ReLU":
            with pytest.raises(CheckpointError, match="ReLU"):
                Classifier.from_pretrained(tmp_path / "b")
        else:
            scores = Classifier.from_pretrained(tmp_path / "b")("hi", "a cat").scores.values()
            assert list(scores) == pytest.approx(peer.predict([("hi", "a cat")]).ravel(), abs=1e-5)

    def test_sentiment(self):
        texts = ["A wonderful film!", "The worst film ever.", "Un film épouvantable."]
        found = real(Classifier)(texts)
        expected = transformers.pipeline("text-classification", CHECKPOINTS["Classifier"])(texts)
        assert [each.label for each in found[:2]] == ["5 stars", "1 star"]
        assert [
            {"label": p.label, "score": pytest.approx(p.score, abs=1e-5)} for p in found
        ] == expected

    def test_reranking_equals_a_cross_encoder(self, within):
        query, passages = "Who wrote Emma?", ["Emma is a novel by Jane Austen.", FILLER]
        rerank = Classifier.from_pretrained(RERANKER)
        scores = torch.tensor([each.score for each in rerank(query, passages)])
        expected = CrossEncoder(RERANKER).predict(
            [(query, each) for each in passages], convert_to_tensor=True
        )
        within("ms-marco-MiniLM-L6-v2: reranking scores", gap(scores, expected.cpu()), 1e-4)
        assert rerank(query, FILLER * 90 + passages[0]).score > rerank(query, FILLER * 90).score + 3


class TestEntities:
    def test_whole_words_at_their_places(self):
        text = "She left Stratford-upon-Avon for Ouagadougou."
        found = real(EntityTagger)(text)
        assert [(e.text, e.label) for e in found] == [
            ("Stratford-upon-Avon", "LOC"),
            ("Ouagadougou", "LOC"),
        ]
        assert all(text[e.start : e.end] == e.text for e in found)

    def test_initials_and_hyphens(self):
        texts = [
            "J. K. Rowling met Jean-Paul Sartre.",
            "S. Campbell scored.",
            "a London-Paris flight",
        ]
        assert [[e.text for e in found] for found in real(EntityTagger)(texts)] == [
            ["J. K. Rowling", "Jean-Paul Sartre"],
            ["S. Campbell"],
            ["London", "Paris"],
        ]

    def test_words_that_are_already_split(self):
        tag, words = real(EntityTagger), ["\u200b", "J.", "K.", "Rowling", "left", "New York"]
        found = tag(words, is_split_into_words=True)
        assert [(e.text, e.start, e.end) for e in found] == [
            ("J. K. Rowling", 1, 4),
            ("New York", 5, 6),
        ]
        assert [len(each) for each in tag([[], words], is_split_into_words=True)] == [0, 2]
        with pytest.raises(InputError, match="list of words"):
            tag("Ada left", is_split_into_words=True)

    @pytest.mark.parametrize("tokens_before", [350, 450, 3000])
    def test_names_at_late_positions(self, tokens_before):
        found = real(EntityTagger)(
            FILLER * (tokens_before // 12) + "Angela Merkel met Barack Obama."
        )
        assert [e.text for e in found] == ["Angela Merkel", "Barack Obama"]

    def test_a_stripped_accent_stays_with_its_word(self):
        (entity,) = tiny(EntityTagger, id2label={0: "I-X"})("cafe\u0301")
        assert entity.text == "cafe\u0301"


class TestAnswers:
    def test_the_best_span_is_chosen_jointly(self):
        spans = best_spans(np.array([0.0, 1, 9]), np.array([8.0, 0, 1]), longest=30, count=9)
        assert spans[:2] == [(10, 2, 2), (8, 0, 0)]
        assert len(spans) == 6

    def test_an_answer_on_the_last_line_and_no_answer(self):
        ask = real(QuestionAnswerer)
        context = FILLER * 100 + "The treaty was signed by Maria Theresa in 1748."
        found = ask("Who signed the treaty?", context)
        assert found.text == context[found.start : found.end] == "Maria Theresa"
        assert 0.5 < found.score <= 1
        assert ask("Who signed the treaty?", context, truncate=True) is None
        assert ask("Who signed the treaty?", "", must_answer=True) is None

    def test_top_k_has_no_repeats_across_windows(self):
        found = tiny(QuestionAnswerer)("who", LONG, top_k=200, must_answer=True)
        assert len({(each.start, each.end) for each in found}) == 200
        assert [each.score for each in found] == sorted(
            (each.score for each in found), reverse=True
        )
        assert sum(each.score for each in found) <= 1

    def test_windows_can_be_inspected(self):
        ask = QuestionAnswerer(
            tiny_model("BertForQuestionAnswering", max_position_embeddings=512),
            minibert.BertTokenizer(tiny_tokenizer().vocab),
        )
        first, second, *_ = ask.windows("who sat", "go " * 700)
        assert first.tokens == ["[CLS]", "who", "sat", "[SEP]", *["go"] * 379, "[SEP]"]
        assert first.token_type_ids == [0] * 4 + [1] * 380
        assert second.start == 128 * len("go ")
        with pytest.raises(InputError, match=r"65 tokens.*64"):
            ask("who " * 65, "go")
        assert ask("who " * 65, "go", truncate=True, must_answer=True).text == "go"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tiny(FillMask)("no [mask] here"), r"no \[MASK\]"),
        (lambda: tiny(FillMask)(LONG + "[MASK]", truncate=True), "cut off"),
        (lambda: tiny(FillMask)("[MASK]", candidates=["猫"]), "cannot spell"),
        (lambda: tiny(FillMask)("[MASK]", top_k=0), "top_k"),
        (lambda: tiny(Classifier)({"text": "a"}), "not a dict"),
        (lambda: tiny(Classifier)(["a", None]), "must be a string"),
        (lambda: tiny(Classifier)(["a", "b"], ["c"]), "equally long"),
        (lambda: tiny(Embedder)("a" * 20_000_001), "20,000,000"),
        (lambda: tiny(QuestionAnswerer)(" ", "text"), "question is empty"),
        (lambda: Embedder(tiny_model(), tiny_tokenizer(), max_length=65), "5 to 64"),
        (lambda: Classifier(tiny_model(), tiny_tokenizer()), "needs a BertForSequence"),
        (lambda: Embedder(tiny_model(vocab_size=20), tiny_tokenizer()), "embeddings for 20"),
        (lambda: Embedder.from_pretrained("./unread", device="cuda:77"), "no device cuda:77"),
        (lambda: Embedder.from_pretrained("./unread", precision="int4"), "precision must be"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(minibert.MinibertError, match=message):
        call()
