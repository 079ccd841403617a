"""The pretrained models that the tests run. `python -m tests.pretrained_models` downloads them beforehand."""

from raykt.features.text.pretrained import resolve_model_directory
from raykt.models.text_settings import TextSettings

SMALL_SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # a smaller substitute for the default

if __name__ == "__main__":
    for name in (SMALL_SENTENCE_MODEL, TextSettings().bert_model):
        resolve_model_directory(name)
