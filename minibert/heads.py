"""The heads: small layers on top of BertModel, each for one task and with its loss.

The shape letters are those of model.py, with V for the vocabulary and L for the labels.
Keyword arguments that a head doesn't name go to BertModel. Padding takes no part in any loss.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from minibert import kernels
from minibert.base.outputs import HeadOutput, PreTrainingOutput, SpanOutput
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.errors import InputError
from minibert.kernels import Linear
from minibert.model import BertModel
from minibert.packing import Packing

IGNORE = -100  # the label of a position that has no right answer


def cross_entropy(logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean over the positions that are real and labelled: zero, not NaN, if there are none."""
    if mask is not None:
        labels = labels.masked_fill(mask == 0, IGNORE)
    logits, labels = logits.flatten(0, -2), labels.flatten()
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))  # a half sum overflows
    total = functional.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="sum")
    return total / (labels != IGNORE).sum().clamp(min=1)


def classifier_dropout(config: BertConfig) -> nn.Dropout:
    rate = config.classifier_dropout
    return nn.Dropout(config.hidden_dropout_prob if rate is None else rate)


# The two tasks that BERT is pre-trained on


class BertPredictionHeadTransform(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden_size, config.hidden_size)
        self.activation = kernels.activation(config.hidden_act)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.LayerNorm(self.activation(self.dense(hidden)))


class BertLMPredictionHead(nn.Module):
    """Scores every word by the dot product of its embedding with the token's vector."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.transform = BertPredictionHeadTransform(config)
        self.decoder = Linear(config.hidden_size, config.vocab_size)  # tied to the embeddings
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))  # and its bias to this

    def forward(self, hidden: Tensor) -> Tensor:
        return self.decoder(self.transform(hidden))  # [..., H] -> [..., V]

    def score(
        self, hidden: Tensor, mask: Tensor | None, predict_at: Tensor | None, labels: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The logits and the loss. A row costs as much as three layers, so only some are run."""
        if predict_at is not None:
            logits = self(hidden[predict_at])  # [chosen, V]
            return logits, None if labels is None else cross_entropy(logits, labels[predict_at])
        packing = Packing(torch.ones_like(hidden[..., 0]).bool() if mask is None else mask.bool())
        logits = self(packing.pack(hidden))  # [T, V]
        loss = None if labels is None else cross_entropy(logits, packing.pack(labels))
        return packing.unpack(logits), loss  # [B, S, V]


class BertPreTrainingHeads(nn.Module):
    """Holds either head or both, where the checkpoints keep them."""

    def __init__(self, config: BertConfig, *, masked_words: bool, next_sentence: bool) -> None:
        super().__init__()
        if masked_words:
            self.predictions = BertLMPredictionHead(config)
        if next_sentence:
            self.seq_relationship = Linear(config.hidden_size, 2)


class BertWithHead(BertPreTrainedModel):
    def __init__(self, config: BertConfig, *, pooled: bool) -> None:
        super().__init__(config)
        self.bert = BertModel(config, add_pooling_layer=pooled)

    def encode(self, input_ids: Tensor | None, mask: Tensor | None, **inputs: Any) -> Any:
        return self.bert(input_ids, mask, return_dict=True, **inputs)


class BertForMaskedLM(BertWithHead):
    """Which word is behind each [MASK]?"""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, pooled=False)
        self.cls = BertPreTrainingHeads(config, masked_words=True, next_sentence=False)
        self.initialize(self.cls)
        self.tie_weights()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        labels: Tensor | None = None,  # [B, S]: the right ids, and IGNORE elsewhere
        predict_at: Tensor | None = None,  # [B, S] of bool: give logits, [chosen, V], only here
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> HeadOutput:
        reads = "all" if predict_at is None else predict_at
        out = self.encode(input_ids, attention_mask, reads=reads, **inputs)
        logits, loss = self.cls.predictions.score(
            out.last_hidden_state, attention_mask, predict_at, labels
        )
        return self.finish(HeadOutput(loss, logits, out.hidden_states, out.attentions), return_dict)


class BertForNextSentencePrediction(BertWithHead):
    """Does the second text follow the first? Label 0 says it does, and 1 that it is random."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, pooled=True)
        self.cls = BertPreTrainingHeads(config, masked_words=False, next_sentence=True)
        self.initialize(self.cls)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        labels: Tensor | None = None,  # [B]
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> HeadOutput:
        out = self.encode(input_ids, attention_mask, reads="first", **inputs)
        logits = self.cls.seq_relationship(out.pooler_output)  # [B, 2]
        loss = None if labels is None else cross_entropy(logits, labels)
        return self.finish(HeadOutput(loss, logits, out.hidden_states, out.attentions), return_dict)


class BertForPreTraining(BertWithHead):
    """Both at once, with the sum of their losses: this is how BERT was trained."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, pooled=True)
        self.cls = BertPreTrainingHeads(config, masked_words=True, next_sentence=True)
        self.initialize(self.cls)
        self.tie_weights()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        labels: Tensor | None = None,  # [B, S]
        next_sentence_label: Tensor | None = None,  # [B]
        predict_at: Tensor | None = None,
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> PreTrainingOutput:
        out = self.encode(input_ids, attention_mask, **inputs)
        words, loss = self.cls.predictions.score(
            out.last_hidden_state, attention_mask, predict_at, labels
        )
        follows = self.cls.seq_relationship(out.pooler_output)  # [B, 2]
        if next_sentence_label is not None:
            loss = cross_entropy(follows, next_sentence_label) + (0 if loss is None else loss)
        output = PreTrainingOutput(loss, words, follows, out.hidden_states, out.attentions)
        return self.finish(output, return_dict)


# The tasks that it is fine-tuned for


class BertClassifier(BertWithHead):
    """Dropout and one linear layer: all that most tasks add to BERT."""

    def __init__(self, config: BertConfig, outputs: int, *, pooled: bool) -> None:
        super().__init__(config, pooled=pooled)
        self.num_labels = len(config.id2label)
        self.dropout = classifier_dropout(config)
        self.classifier = Linear(config.hidden_size, outputs)
        self.initialize(self.classifier)


class BertForSequenceClassification(BertClassifier):
    """One label, several labels or a number, for a text or a pair."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, len(config.id2label), pooled=True)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        labels: Tensor | None = None,  # [B] class ids, [B, L] zeros and ones, or [B] numbers
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> HeadOutput:
        out = self.encode(input_ids, attention_mask, reads="first", **inputs)
        logits = self.classifier(self.dropout(out.pooler_output))  # [B, L]
        loss = None if labels is None else self.loss(logits, labels)
        return self.finish(HeadOutput(loss, logits, out.hidden_states, out.attentions), return_dict)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.config.problem_type is None:  # recorded, so that a saved model is scored rightly
            kind = "multi" if labels.is_floating_point() else "single"
            self.config.problem_type = (
                "regression" if self.num_labels == 1 else f"{kind}_label_classification"
            )
        if self.config.problem_type == "single_label_classification":
            return cross_entropy(logits, labels)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        targets = labels.to(logits.dtype).reshape(logits.shape)
        if self.config.problem_type == "regression":
            return functional.mse_loss(logits, targets)
        return functional.binary_cross_entropy_with_logits(logits, targets)


class BertForTokenClassification(BertClassifier):
    """A label for every token, such as the kind of name that it is part of."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, len(config.id2label), pooled=False)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        labels: Tensor | None = None,  # [B, S]
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> HeadOutput:
        out = self.encode(input_ids, attention_mask, **inputs)
        logits = self.classifier(self.dropout(out.last_hidden_state))  # [B, S, L]
        loss = None if labels is None else cross_entropy(logits, labels, attention_mask)
        return self.finish(HeadOutput(loss, logits, out.hidden_states, out.attentions), return_dict)


class BertForMultipleChoice(BertClassifier):
    """Each of C choices is read with its question and gets one score. Inputs are [B, C, S]."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, 1, pooled=True)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        labels: Tensor | None = None,  # [B]: the number of the right choice
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> HeadOutput:
        def rows(value: Any) -> Any:  # [B, C, ...] -> [B * C, ...]
            return value.flatten(0, 1) if isinstance(value, Tensor) else value

        given = inputs.get("inputs_embeds") if input_ids is None else input_ids
        if given is None or given.dim() < 3:
            raise InputError("multiple choice needs input_ids of shape [batch, choices, length]")
        inputs = {name: rows(value) for name, value in inputs.items()}
        out = self.encode(rows(input_ids), rows(attention_mask), reads="first", **inputs)
        logits = self.classifier(self.dropout(out.pooler_output)).view(given.shape[:2])  # [B, C]
        loss = None if labels is None else cross_entropy(logits, labels)
        return self.finish(HeadOutput(loss, logits, out.hidden_states, out.attentions), return_dict)


class BertForQuestionAnswering(BertWithHead):
    """Two scores for every token: that the answer starts there, and that it ends there."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, pooled=False)
        self.qa_outputs = Linear(config.hidden_size, 2)
        self.initialize(self.qa_outputs)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        start_positions: Tensor | None = None,  # [B]
        end_positions: Tensor | None = None,  # [B], inclusive
        return_dict: bool | None = None,
        **inputs: Any,
    ) -> SpanOutput:
        if (start_positions is None) != (end_positions is None):
            raise InputError("pass both start_positions and end_positions, or neither")
        out = self.encode(input_ids, attention_mask, **inputs)
        logits = self.qa_outputs(out.last_hidden_state)  # [B, S, 2]
        if attention_mask is not None:  # the softmax runs over positions, so padding must lose
            logits = logits.masked_fill(
                attention_mask[..., None] == 0, torch.finfo(logits.dtype).min
            )
        start, end = logits.unbind(dim=-1)
        loss = None
        if start_positions is not None and end_positions is not None:
            loss = self.loss(start, start_positions) / 2 + self.loss(end, end_positions) / 2
        return self.finish(
            SpanOutput(loss, start, end, out.hidden_states, out.attentions), return_dict
        )

    @staticmethod
    def loss(logits: Tensor, positions: Tensor) -> Tensor:
        """An answer that truncation cut off lies past its row, or in its padding: ignore it."""
        positions, last = positions.view(-1, 1).clamp(min=0), logits.shape[1] - 1
        in_padding = logits.gather(1, positions.clamp(max=last)) == torch.finfo(logits.dtype).min
        return cross_entropy(logits, positions, (positions <= last) & ~in_padding)
