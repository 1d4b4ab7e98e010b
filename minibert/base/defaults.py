"""The checkpoint that each task uses unless it is given one."""

BERT = "bert-base-uncased"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CHECKPOINTS = {
    "FillMask": BERT,
    "NextSentence": BERT,
    "Embedder": "sentence-transformers/all-MiniLM-L6-v2",
    "Classifier": "nlptown/bert-base-multilingual-uncased-sentiment",
    "EntityTagger": "dslim/bert-base-NER",
    "QuestionAnswerer": "deepset/bert-base-cased-squad2",
}
