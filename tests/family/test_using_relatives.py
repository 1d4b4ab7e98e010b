"""The tasks, training, analysis and commands, on every relative."""

import json

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from support import PUBLISHED, RELATIVES, SENTENCES, gap, random_batch, tiny_model
from tokenizers import ByteLevelBPETokenizer

import minibert
from minibert import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoTokenizer,
    Classifier,
    Embedder,
    EntityTagger,
    FillMask,
    QuestionAnswerer,
    activation_names,
    intervene,
    mask_heads,
    trace,
)

TEXT = "Anna lives in Paris. (Bob) was in London, and the film was good."
FAST = {"epochs": 25, "learning_rate": 5e-3, "batch_size": 8, "device": "cpu"}


def tiny_tokenizer_for(family):
    words = TEXT.replace("(", " ").replace(")", " ").replace(",", " ").replace(".", " ").split()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = [chr(code) for code in range(33, 127)]
    if family in ("Roberta", "ModernBert"):
        learner = ByteLevelBPETokenizer()
        learner.train_from_iterator([TEXT] * 2, 300, special_tokens=special, show_progress=False)
        model = json.loads(learner.to_str())["model"]
        return minibert.RobertaTokenizer(model["vocab"], model["merges"], model_max_length=48)
    if family in ("XLMRoberta", "Albert"):
        if family == "Albert":  # transformers' class takes id 1 for the unknown token
            special[1], special[3] = "<unk>", "<pad>"
        pieces = dict.fromkeys([*special, "▁", *letters, *(f"▁{word}" for word in words)], -3.0)
        return getattr(minibert, f"{family}Tokenizer")(list(pieces.items()), model_max_length=48)
    pieces = dict.fromkeys(
        [*special, *letters, *(f"##{x}" for x in letters), *map(str.lower, words)]
    )
    return getattr(minibert, f"{family}Tokenizer")(list(pieces), True, model_max_length=48)


@pytest.fixture(scope="module", params=RELATIVES)
def relative(request, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp(request.param), tiny_tokenizer_for(request.param)
    kind = getattr(minibert, f"{request.param}ForMaskedLM")
    config = tiny_model(kind.__name__, vocab_size=len(tokenizer)).config
    torch.manual_seed(0)
    kind(config.overridden(pad_token_id=tokenizer.pad_token_id)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_the_commands(relative, cli, tmp_path):
    model, masked = ["--model", relative], "Anna lives in [MASK]."
    assert len(cli("fill-mask", masked, *model).splitlines()) == 5
    assert "Paris" in cli("fill-mask", masked, "--candidates", "Paris", "Lyon", *model)
    assert "after each layer" in cli("explain", masked, "Who?", "--layer", 1, *model)
    assert "minibert equals transformers" in cli("parity", *model)
    shown = json.loads(cli("tokenize", "Anna lives", "in Paris", "--json", *model))
    expected = transformers.AutoTokenizer.from_pretrained(relative)("Anna lives", "in Paris")
    assert shown["ids"] == expected.input_ids
    cli("attention", masked, "--output", tmp_path / "maps.html", *model)
    cli("plot", "Anna lives", "in Paris.", "--output", tmp_path / "words.png", *model)
    cli("embed", TEXT * 9, "--output", tmp_path / "vectors.npy", *model)
    assert "ForNextSentencePrediction" in cli("next-sentence", "a", "b", *model, fails=True)


def test_words_are_as_bert_has_them(relative):
    loaded = (kind.from_pretrained(relative) for kind in (AutoModel, AutoTokenizer))
    words = minibert.word_vectors(*loaded, " Anna  lives in\n(Bob), Lyon.").words
    assert words == ["Anna", "lives", "in", "(", "Bob", ")", ",", "Lyon", "."]


def test_a_classifier_learns_pairs(relative, tmp_path):
    rows = "".join(f"Anna,{a},{a == 'good'}\n" for a in ["good", "film"] * 4)
    (tmp_path / "train.csv").write_text("premise,hypothesis,label\n" + rows)
    minibert.finetune(relative, tmp_path / "train.csv", tmp_path / "out", **FAST)
    ours = Classifier.from_pretrained(tmp_path / "out")("Anna", ["good", "film"])
    assert [each.label for each in ours] == ["True", "False"]
    theirs = transformers.pipeline("text-classification", str(tmp_path / "out"), device="cpu")
    assert theirs({"text": "Anna", "text_pair": "good"})["score"] == pytest.approx(
        ours[0].score, abs=1e-5
    )


def test_a_tagger_learns(relative, tmp_path):
    tagged = "Anna B-PER\nlives O\nin O\nLyon B-LOC\n. O\n\n"
    (tmp_path / "train.conll").write_text(tagged * 8)
    minibert.finetune(relative, tmp_path / "train.conll", tmp_path / "out", **FAST)
    found = EntityTagger.from_pretrained(tmp_path / "out")("Anna lives in Lyon .")
    assert [(each.text, each.label) for each in found] == [("Anna", "PER"), ("Lyon", "LOC")]


def test_an_answerer_learns(relative, tmp_path):
    answer = {"text": "Paris", "answer_start": TEXT.index("Paris")}
    questions = [{"id": str(i), "question": "in?", "answers": [answer]} for i in range(8)]
    squad = {"data": [{"paragraphs": [{"context": TEXT, "qas": questions}]}]}
    (tmp_path / "train.json").write_text(json.dumps(squad))
    minibert.finetune(relative, tmp_path / "train.json", tmp_path / "out", **FAST)
    assert QuestionAnswerer.from_pretrained(tmp_path / "out")("in?", TEXT).text == "Paris"


def test_pretraining_guesses_masked_words_alone(relative, tmp_path):
    (tmp_path / "text.txt").write_text(f"{TEXT}\n \n" * 32)
    settings = FAST | {"epochs": 8, "whole_words": True, "gradient_checkpointing": True}
    first, *_, last = minibert.pretrain(
        tmp_path / "text.txt", tmp_path / "out", model=relative, **settings
    )
    assert last["train_masked_loss"] < first["train_masked_loss"] - 0.5
    assert not any("next_sentence" in name for name in last)
    assert type(AutoModelForMaskedLM.from_pretrained(tmp_path / "out").config).model_type != "bert"


@pytest.mark.parametrize("family", RELATIVES)
@pytest.mark.usefixtures("no_grad")
def test_every_activation_can_be_read_and_changed(family):
    model, batch = tiny_model(f"{family}Model"), random_batch()
    run = trace(model, batch | {"output_hidden_states": True, "output_attentions": True}, "*")
    assert list(run) == activation_names(model)
    for layer, weights in enumerate(run.output.attentions):
        at = {name.rpartition(".")[2]: x for name, x in run.items() if f".{layer}." in name}
        assert at["input"].equal(run.output.hidden_states[layer])
        assert gap(at["weights"] * (weights > 0), weights) == 0
        assert gap(torch.einsum("bnij,bjnd->bind", weights, at["value"]), at["heads"]) < 1e-5
    for name in (name for name in run if not name.startswith(("layers.0", "layers.2", "layers.3"))):
        with intervene(model, {name: lambda x: x.roll(1, -1)}):
            changed = trace(model, batch, "layers.0.output")
        assert gap(changed.output[0], run.output[0]) > 1e-3, name
        is_later = name.startswith("layers.1")  # in ALBERT these are the same modules as layer 0
        assert changed["layers.0.output"].equal(run["layers.0.output"]) == is_later
    with mask_heads(model, {1: [0]}):
        assert not trace(model, batch, "layers.1.heads")["layers.1.heads"][:, :, 0].any()


@pytest.mark.large
class TestPublishedCheckpoints:
    @pytest.mark.parametrize(
        ("key", "word", "score"),
        [
            ("distilbert", "marseille", 0.1427),
            ("roberta", "Paris", 0.9036),
            ("xlm-r", "Paris", 0.5895),
            ("albert", "reims", 0.1468),
            ("modernbert", "Paris", 0.9233),
        ],
    )
    def test_the_capital_of_france(self, key, word, score):
        task, text = FillMask.from_pretrained(PUBLISHED[key]), "The capital of France is [MASK]."
        for options in ({"top_k": 1}, {"candidates": [word]}):
            ((best,),) = task(text, **options)
            assert (best.token, best.score) == (word, pytest.approx(score, abs=1e-4))

    @pytest.mark.parametrize("key", ["mpnet", "minilm"])
    def test_sentence_vectors(self, key, within):
        texts = [*SENTENCES, "Ich liebe dich", "我爱你", " spaces  around "]
        expected = SentenceTransformer(PUBLISHED[key]).encode(texts, convert_to_tensor=True).cpu()
        ours = Embedder.from_pretrained(PUBLISHED[key], precision="float32")
        within(f"{key}: sentence vectors", max(gap(ours(texts), expected) for _ in "12"), 1e-5)

    def test_sentiment(self):
        name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        expected = transformers.pipeline("text-classification", name, device="cpu")(SENTENCES)
        found = [
            {"label": x.label, "score": x.score}
            for x in Classifier.from_pretrained(name)(SENTENCES)
        ]
        assert found == [pytest.approx(each, abs=1e-5) for each in expected]
