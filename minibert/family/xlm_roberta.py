"""XLM-R (Conneau et al. 2020) is RoBERTa, trained on a hundred languages.

Only the tokenizer is new. It is a Unigram model of 250,000 pieces, so that no script is spelt byte
by byte. Their embeddings are over two thirds of the base model's parameters.
"""

from dataclasses import dataclass

from minibert.family import roberta


@dataclass(init=False)
class XLMRobertaConfig(roberta.RobertaConfig):
    model_type = "xlm-roberta"
    vocab_size: int = 30522


class XLMRobertaModel(roberta.RobertaModel):
    config_class = XLMRobertaConfig


class XLMRobertaPreTrainedModel(roberta.RobertaPreTrainedModel):
    config_class, body_class = XLMRobertaConfig, XLMRobertaModel


class XLMRobertaForMaskedLM(XLMRobertaPreTrainedModel, roberta.RobertaForMaskedLM): ...


class XLMRobertaForSequenceClassification(
    XLMRobertaPreTrainedModel, roberta.RobertaForSequenceClassification
): ...


class XLMRobertaForTokenClassification(
    XLMRobertaPreTrainedModel, roberta.RobertaForTokenClassification
): ...


class XLMRobertaForQuestionAnswering(
    XLMRobertaPreTrainedModel, roberta.RobertaForQuestionAnswering
): ...
