"""What the tests share: tiny checkpoints, real ones, and transformers as the reference."""

import json
import os
import shutil
import string
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import torch
import transformers

import minibert

WORDS = """the a of is in and to i you it was not love hate good bad great awful film cat dog sat
on mat paris france capital london who where lives anna bob red green blue car go hi"""
PIECES = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
    *string.punctuation,
    *string.ascii_lowercase + string.digits,
    *("##" + char for char in string.ascii_lowercase + string.digits),
    *(word for word in WORDS.split() if len(word) > 1),
]
TINY = {
    "vocab_size": len(PIECES),
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 64,
}
RELATIVES = ["DistilBert", "Roberta", "XLMRoberta", "MPNet", "Albert", "ModernBert"]
PUBLISHED = {
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "albert": "albert/albert-base-v2",
    "modernbert": "answerdotai/ModernBERT-base",
    "minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SENTENCES = [
    "The capital of France is [MASK].",
    "hi",
    "I feeel fine today, although the weather in Ouagadougou has been strange all week.",
    "I love you",
    "I hate you",
]


def tiny_tokenizer():
    return minibert.BertTokenizer(PIECES, model_max_length=TINY["max_position_embeddings"])


def tiny_settings(name):
    own = {
        "Albert": {"embedding_size": 8, "num_hidden_layers": 3},
        "ModernBert": {"local_attention": 6, "num_hidden_layers": 4, "pad_token_id": 0},
    }
    return TINY | next((own[family] for family in own if name.startswith(family)), {})


def tiny_model(name="BertModel", seed=0, **settings):
    """A small model in which every parameter is random, so that none can be misplaced unseen."""
    torch.manual_seed(seed)
    model = (kind := getattr(minibert, name))(kind.config_class(**tiny_settings(name) | settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
    return model.eval()


def save_tiny(folder, name="BertModel", **settings):
    tiny_model(name, **settings).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def add_cls_pooling(folder, bert=""):
    modules = [{"path": bert, "type": "Transformer"}, {"path": "1_Pooling", "type": "Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')


def twins(folder, name="BertModel", dtype=torch.float64, **settings):
    """Our tiny model, and the one that transformers loads from its saved files."""
    ours = tiny_model(name, **settings)
    ours.save_pretrained(folder)
    return ours.to(dtype), reference(folder, name).to(dtype)


def reference(checkpoint, name="BertModel"):
    return getattr(transformers, name).from_pretrained(checkpoint, attn_implementation="eager")


@cache
def real_tokenizers(checkpoint="bert-base-uncased"):
    return tuple(
        library.BertTokenizer.from_pretrained(checkpoint) for library in (minibert, transformers)
    )


def differing_characters(ours, theirs, characters, start=""):
    """Those that two tokenizers read differently, alone or inside a word."""

    def differing(chars):
        text = start + " ".join(f"{char} a{char}b" for char in chars)
        expected = theirs.backend_tokenizer.encode(text, add_special_tokens=False)
        if ours.splitter().ids_and_offsets(text) == (expected.ids, expected.offsets):
            return []
        half = len(chars) // 2
        return differing(chars[:half]) + differing(chars[half:]) if half else chars

    theirs("resets truncation and padding")
    blocks = (characters[at : at + 256] for at in range(0, len(characters), 256))
    return [char for block in blocks for char in differing(block)]


def random_batch(lengths=(9, 3, 14, 9, 1), seed=0, vocab_size=TINY["vocab_size"]):
    generator = torch.Generator().manual_seed(seed)
    shape = (len(lengths), max(lengths))
    mask = (torch.arange(shape[1]) < torch.tensor(lengths)[:, None]).long()
    return {
        "input_ids": torch.randint(5, vocab_size, shape, generator=generator) * mask,
        "attention_mask": mask,
        "token_type_ids": torch.randint(2, shape, generator=generator) * mask,
    }


def gap(ours, theirs, mask=None):
    """The largest difference, at the real positions if there is a mask."""
    assert ours.shape == theirs.shape
    difference = (ours.double() - theirs.double()).abs()
    return (difference if mask is None else difference[mask.bool()]).max().item()


def gradient_gap(ours, theirs, unread=()):
    """The largest difference between the gradients of any parameter."""
    found, expected = (dict(x.named_parameters(remove_duplicate=False)) for x in (ours, theirs))
    assert found.keys() == expected.keys()
    return max(gap(p.grad, expected[name].grad) for name, p in found.items() if name not in unread)


def cosine(a, b, mask):
    return torch.cosine_similarity(a, b, dim=-1)[mask.bool()].mean().item()


def assert_threads_agree(fast, device="cpu"):
    batches = [{k: x.to(device) for k, x in random_batch(seed=seed).items()} for seed in range(6)]
    expected = [fast(**batch)[0].clone() for batch in batches]
    with ThreadPoolExecutor(2) as pool:
        kept = list(pool.map(lambda batch: fast(**batch)[0], batches * 4))
    assert max(gap(a, b) for a, b in zip(kept, expected * 4, strict=True)) < (
        1e-5 if device == "cpu" else 1e-2
    )


def applied(fast):
    return {change.step for change in fast.optimizations.applied}


def contents(folder):
    """Each file that a user sees, and its bytes."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {name: x.read_bytes() for name, x in paths.items() if x.is_file() and name[0] != "."}


WATCHERS = []
CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod"}


@cache
def watch_file_operations():
    sys.addaudithook(lambda event, args: event in CHANGES and WATCHERS and WATCHERS[0](event, args))


def kills(write, folder):
    """Run write() on a copy of the folder, and return what a kill before each of its file
    operations would have left. A kill runs no cleanup, so that is just the folder at that time."""
    watch_file_operations()
    place = Path(tempfile.mkdtemp(dir=folder.parent))
    live, left = shutil.copytree(folder, place / "live"), []

    def keep(event, args):
        if event != "open" or args[2] & (os.O_WRONLY | os.O_RDWR):
            WATCHERS.clear()
            left.append(shutil.copytree(live, place / str(len(left))))
            WATCHERS.append(keep)

    WATCHERS.append(keep)
    try:
        write(live)
    finally:
        WATCHERS.clear()
    return left
