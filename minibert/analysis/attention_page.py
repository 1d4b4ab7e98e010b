"""attention_page(): every attention map of one input, as a web page that needs no network."""

import base64
import html
import json
from dataclasses import dataclass, field
from importlib.resources import files

import torch

from minibert.base.files import PathLike, staged_file
from minibert.base.pretrained import BertPreTrainedModel
from minibert.errors import InputError
from minibert.tokenizer import Tokenizer

MOST_TOKENS = 256  # a page grows with the square of this: 13 MB for bert-base


@dataclass(frozen=True)
class AttentionPage:
    html: str = field(repr=False)

    def save(self, path: PathLike) -> None:
        with staged_file(path) as scratch:
            scratch.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.html)}" '
            'title="Attention maps" style="width: 100%; height: 900px; border: 0"></iframe>'
        )


@torch.no_grad()
def attention_page(
    model: BertPreTrainedModel, tokenizer: Tokenizer, text: str, pair: str | None = None
) -> AttentionPage:
    batch = tokenizer(*map(tokenizer.with_own_mask, (text, pair)), return_tensors="pt").to(
        model.device
    )
    if (length := batch.input_ids.shape[1]) > MOST_TOKENS:
        raise InputError(
            f"the text has {length} tokens, and a page holds {MOST_TOKENS}; shorten it"
        )
    maps = torch.cat(model.base_model(**batch, output_attentions=True, return_dict=True).attentions)
    # A byte for each weight. Storing its root keeps the many small weights distinct.
    levels = (maps.float().sqrt() * 255).round().to(torch.uint8).cpu().numpy()
    data = {
        "tokens": batch.tokens(),
        "layers": len(maps),
        "heads": maps.shape[1],
        "levels": base64.b64encode(levels.tobytes()).decode(),
    }
    template = (
        files("minibert.analysis").joinpath("attention_page.html").read_text(encoding="utf-8")
    )
    # With no "<" in it, no token can close the script element that holds the data.
    return AttentionPage(template.replace("{{data}}", json.dumps(data).replace("<", "\\u003c")))
