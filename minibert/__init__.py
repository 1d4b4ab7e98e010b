"""BERT from scratch in PyTorch. Start reading at tokenizer/ and model.py.

Names are imported when first used, so `import minibert` and the tokenizer never load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_NAMES = {
    "analysis.activations": ["activation_names"],
    "analysis.attention_page": ["attention_page"],
    "analysis.explanation": ["explain"],
    "analysis.interventions": ["intervene", "mask_heads"],
    "analysis.parity": ["parity"],
    "analysis.tracing": ["Trace", "trace"],
    "analysis.vectors": ["WordVectors", "nearest_tokens", "word_vectors"],
    "analysis.word_plot": ["plot_words"],
    "base.pretrained": ["BertPreTrainedModel"],
    "config": ["BertConfig"],
    "data.evaluation": ["Evaluation"],
    "data.vocabulary": ["learn_vocabulary"],
    "errors": [
        "CheckpointError",
        "FileFormatError",
        "InputError",
        "MinibertError",
        "MissingExtraError",
        "TrainingError",
    ],
    "family.auto": [
        "AutoConfig",
        "AutoModel",
        "AutoModelForMaskedLM",
        "AutoModelForMultipleChoice",
        "AutoModelForNextSentencePrediction",
        "AutoModelForPreTraining",
        "AutoModelForQuestionAnswering",
        "AutoModelForSequenceClassification",
        "AutoModelForTokenClassification",
    ],
    "heads": [
        "BertForMaskedLM",
        "BertForMultipleChoice",
        "BertForNextSentencePrediction",
        "BertForPreTraining",
        "BertForQuestionAnswering",
        "BertForSequenceClassification",
        "BertForTokenClassification",
        "BertLMPredictionHead",
        "BertOnlyMLMHead",
        "BertOnlyNSPHead",
        "BertPreTrainingHeads",
        "BertPredictionHeadTransform",
    ],
    "model": [
        "BertAttention",
        "BertEmbeddings",
        "BertEncoder",
        "BertIntermediate",
        "BertLayer",
        "BertModel",
        "BertOutput",
        "BertPooler",
        "BertSelfAttention",
        "BertSelfOutput",
    ],
    "speed": ["optimize"],
    "tasks.answers": ["Answer", "QuestionAnswerer"],
    "tasks.classifier": ["Classifier", "Prediction"],
    "tasks.embedder": ["Embedder"],
    "tasks.entities": ["Entity", "EntityTagger"],
    "tasks.fill_mask": ["Candidate", "FillMask"],
    "tasks.next_sentence": ["NextSentence"],
    "tasks.pooling": ["Pooling"],
    "tokenizer": ["AutoTokenizer", "BatchEncoding", "BertTokenizer"],
    "tokenizer.bpe": ["bpe"],
    "tokenizer.relatives": [
        "AlbertTokenizer",
        "AlbertTokenizerFast",
        "BertTokenizerFast",
        "DistilBertTokenizer",
        "DistilBertTokenizerFast",
        "MPNetTokenizer",
        "MPNetTokenizerFast",
        "PreTrainedTokenizerFast",
        "RobertaTokenizer",
        "RobertaTokenizerFast",
        "XLMRobertaTokenizer",
        "XLMRobertaTokenizerFast",
    ],
    "tokenizer.unigram": ["unigram"],
    "tokenizer.wordpiece": ["wordpiece"],
    "training.comparison": ["Distillation"],
    "training.distillation": ["distill"],
    "training.evaluating": ["evaluate"],
    "training.finetuning": ["finetune"],
    "training.pretraining": ["pretrain"],
    "training.recipe": ["Recipe"],
}
_RELATIVES = {
    "albert": "Albert",
    "distilbert": "DistilBert",
    "modernbert": "ModernBert",
    "mpnet": "MPNet",
    "roberta": "Roberta",
    "xlm_roberta": "XLMRoberta",
}
_IN_EACH = """Config Model PreTrainedModel ForMaskedLM ForQuestionAnswering
ForSequenceClassification ForTokenClassification"""
for _file, _prefix in _RELATIVES.items():
    _NAMES[f"family.{_file}"] = [_prefix + suffix for suffix in _IN_EACH.split()]
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:  # for type checkers and editors; a test keeps the two lists alike
    from minibert.analysis.activations import activation_names as activation_names
    from minibert.analysis.attention_page import attention_page as attention_page
    from minibert.analysis.explanation import explain as explain
    from minibert.analysis.interventions import intervene as intervene, mask_heads as mask_heads
    from minibert.analysis.parity import parity as parity
    from minibert.analysis.tracing import Trace as Trace, trace as trace
    from minibert.analysis.vectors import (
        WordVectors as WordVectors,
        nearest_tokens as nearest_tokens,
        word_vectors as word_vectors,
    )
    from minibert.analysis.word_plot import plot_words as plot_words
    from minibert.base.pretrained import BertPreTrainedModel as BertPreTrainedModel
    from minibert.config import BertConfig as BertConfig
    from minibert.data.evaluation import Evaluation as Evaluation
    from minibert.data.vocabulary import learn_vocabulary as learn_vocabulary
    from minibert.errors import (
        CheckpointError as CheckpointError,
        FileFormatError as FileFormatError,
        InputError as InputError,
        MinibertError as MinibertError,
        MissingExtraError as MissingExtraError,
        TrainingError as TrainingError,
    )
    from minibert.family.albert import (
        AlbertConfig as AlbertConfig,
        AlbertForMaskedLM as AlbertForMaskedLM,
        AlbertForQuestionAnswering as AlbertForQuestionAnswering,
        AlbertForSequenceClassification as AlbertForSequenceClassification,
        AlbertForTokenClassification as AlbertForTokenClassification,
        AlbertModel as AlbertModel,
        AlbertPreTrainedModel as AlbertPreTrainedModel,
    )
    from minibert.family.auto import (
        AutoConfig as AutoConfig,
        AutoModel as AutoModel,
        AutoModelForMaskedLM as AutoModelForMaskedLM,
        AutoModelForMultipleChoice as AutoModelForMultipleChoice,
        AutoModelForNextSentencePrediction as AutoModelForNextSentencePrediction,
        AutoModelForPreTraining as AutoModelForPreTraining,
        AutoModelForQuestionAnswering as AutoModelForQuestionAnswering,
        AutoModelForSequenceClassification as AutoModelForSequenceClassification,
        AutoModelForTokenClassification as AutoModelForTokenClassification,
    )
    from minibert.family.distilbert import (
        DistilBertConfig as DistilBertConfig,
        DistilBertForMaskedLM as DistilBertForMaskedLM,
        DistilBertForQuestionAnswering as DistilBertForQuestionAnswering,
        DistilBertForSequenceClassification as DistilBertForSequenceClassification,
        DistilBertForTokenClassification as DistilBertForTokenClassification,
        DistilBertModel as DistilBertModel,
        DistilBertPreTrainedModel as DistilBertPreTrainedModel,
    )
    from minibert.family.modernbert import (
        ModernBertConfig as ModernBertConfig,
        ModernBertForMaskedLM as ModernBertForMaskedLM,
        ModernBertForQuestionAnswering as ModernBertForQuestionAnswering,
        ModernBertForSequenceClassification as ModernBertForSequenceClassification,
        ModernBertForTokenClassification as ModernBertForTokenClassification,
        ModernBertModel as ModernBertModel,
        ModernBertPreTrainedModel as ModernBertPreTrainedModel,
    )
    from minibert.family.mpnet import (
        MPNetConfig as MPNetConfig,
        MPNetForMaskedLM as MPNetForMaskedLM,
        MPNetForQuestionAnswering as MPNetForQuestionAnswering,
        MPNetForSequenceClassification as MPNetForSequenceClassification,
        MPNetForTokenClassification as MPNetForTokenClassification,
        MPNetModel as MPNetModel,
        MPNetPreTrainedModel as MPNetPreTrainedModel,
    )
    from minibert.family.roberta import (
        RobertaConfig as RobertaConfig,
        RobertaForMaskedLM as RobertaForMaskedLM,
        RobertaForQuestionAnswering as RobertaForQuestionAnswering,
        RobertaForSequenceClassification as RobertaForSequenceClassification,
        RobertaForTokenClassification as RobertaForTokenClassification,
        RobertaModel as RobertaModel,
        RobertaPreTrainedModel as RobertaPreTrainedModel,
    )
    from minibert.family.xlm_roberta import (
        XLMRobertaConfig as XLMRobertaConfig,
        XLMRobertaForMaskedLM as XLMRobertaForMaskedLM,
        XLMRobertaForQuestionAnswering as XLMRobertaForQuestionAnswering,
        XLMRobertaForSequenceClassification as XLMRobertaForSequenceClassification,
        XLMRobertaForTokenClassification as XLMRobertaForTokenClassification,
        XLMRobertaModel as XLMRobertaModel,
        XLMRobertaPreTrainedModel as XLMRobertaPreTrainedModel,
    )
    from minibert.heads import (
        BertForMaskedLM as BertForMaskedLM,
        BertForMultipleChoice as BertForMultipleChoice,
        BertForNextSentencePrediction as BertForNextSentencePrediction,
        BertForPreTraining as BertForPreTraining,
        BertForQuestionAnswering as BertForQuestionAnswering,
        BertForSequenceClassification as BertForSequenceClassification,
        BertForTokenClassification as BertForTokenClassification,
        BertLMPredictionHead as BertLMPredictionHead,
        BertOnlyMLMHead as BertOnlyMLMHead,
        BertOnlyNSPHead as BertOnlyNSPHead,
        BertPredictionHeadTransform as BertPredictionHeadTransform,
        BertPreTrainingHeads as BertPreTrainingHeads,
    )
    from minibert.model import (
        BertAttention as BertAttention,
        BertEmbeddings as BertEmbeddings,
        BertEncoder as BertEncoder,
        BertIntermediate as BertIntermediate,
        BertLayer as BertLayer,
        BertModel as BertModel,
        BertOutput as BertOutput,
        BertPooler as BertPooler,
        BertSelfAttention as BertSelfAttention,
        BertSelfOutput as BertSelfOutput,
    )
    from minibert.speed import optimize as optimize
    from minibert.tasks.answers import Answer as Answer, QuestionAnswerer as QuestionAnswerer
    from minibert.tasks.classifier import Classifier as Classifier, Prediction as Prediction
    from minibert.tasks.embedder import Embedder as Embedder
    from minibert.tasks.entities import Entity as Entity, EntityTagger as EntityTagger
    from minibert.tasks.fill_mask import Candidate as Candidate, FillMask as FillMask
    from minibert.tasks.next_sentence import NextSentence as NextSentence
    from minibert.tasks.pooling import Pooling as Pooling
    from minibert.tokenizer import (
        AutoTokenizer as AutoTokenizer,
        BatchEncoding as BatchEncoding,
        BertTokenizer as BertTokenizer,
    )
    from minibert.tokenizer.bpe import bpe as bpe
    from minibert.tokenizer.relatives import (
        AlbertTokenizer as AlbertTokenizer,
        AlbertTokenizerFast as AlbertTokenizerFast,
        BertTokenizerFast as BertTokenizerFast,
        DistilBertTokenizer as DistilBertTokenizer,
        DistilBertTokenizerFast as DistilBertTokenizerFast,
        MPNetTokenizer as MPNetTokenizer,
        MPNetTokenizerFast as MPNetTokenizerFast,
        PreTrainedTokenizerFast as PreTrainedTokenizerFast,
        RobertaTokenizer as RobertaTokenizer,
        RobertaTokenizerFast as RobertaTokenizerFast,
        XLMRobertaTokenizer as XLMRobertaTokenizer,
        XLMRobertaTokenizerFast as XLMRobertaTokenizerFast,
    )
    from minibert.tokenizer.unigram import unigram as unigram
    from minibert.tokenizer.wordpiece import wordpiece as wordpiece
    from minibert.training.comparison import Distillation as Distillation
    from minibert.training.distillation import distill as distill
    from minibert.training.evaluating import evaluate as evaluate
    from minibert.training.finetuning import finetune as finetune
    from minibert.training.pretraining import pretrain as pretrain
    from minibert.training.recipe import Recipe as Recipe
else:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"minibert has no {name!r}")
        return getattr(import_module(f"minibert.{_MODULE_OF[name]}"), name)

    def __dir__():
        return __all__
