"""The settings of models that read text, and the encoders that they select."""

from dataclasses import fields
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from raykt.errors import UserError, make_unknown_name_error
from raykt.features.text import pretrained, words
from raykt.features.text.embedding_cache import MAX_COMPONENTS
from raykt.features.text.encoder import Encoder
from raykt.models.base import Settings

EncoderName = Literal["count", "word2vec", "doc2vec", "distilbert", "sentence_transformer", "bertopic"]
ENCODERS: dict[str, type[Encoder]] = {
    encoder_class.name: encoder_class
    for encoder_class in (
        words.Count,
        words.Word2Vec,
        words.Doc2Vec,
        pretrained.DistilBERT,
        pretrained.SentenceTransformer,
        pretrained.BERTopic,
    )
}


def _validate_encoder_names(value: object) -> str:
    """Convert a list or a comma-separated string to the latter, since a sweep's choices must be scalars."""
    names = [str(name).strip() for name in (value if isinstance(value, list | tuple) else str(value).split(","))]
    for name in names:
        if name not in ENCODERS:
            raise make_unknown_name_error("encoder", name, ENCODERS)
    joined_names = ",".join(names)
    if len(set(names)) < max(2, len(names)):
        raise UserError(
            f'encoders must list two or more different encoders, such as "count,word2vec", got "{joined_names}".'
        )
    return joined_names


class EncoderSettings(Settings):
    """Each encoder reads only some of these. Changing another does not invalidate its embeddings."""

    text_width: int = Field(64, ge=1, le=MAX_COMPONENTS, description="principal components kept per encoder")
    digits: bool = Field(True, description="whether numbers are kept in the text")
    language: str = Field("en", description="count, word2vec and doc2vec: the lemmatizer's language, such as en or de")
    max_words: int = Field(2000, ge=1, le=5000, description="count: the vocabulary size")
    vector_size: int = Field(100, ge=1, le=1024, description="word2vec and doc2vec: the embedding size")
    bert_model: str = Field(
        "distilbert/distilbert-base-uncased", description="distilbert: a Hugging Face model id or a directory"
    )
    sentence_model: str = Field(
        "sentence-transformers/all-mpnet-base-v2",
        description="sentence_transformer and bertopic: a Hugging Face model id or a directory",
    )
    topic_size: int = Field(3, ge=2, description="bertopic: the minimum number of texts per topic")

    def get_text_width(self) -> int:
        return self.text_width

    def _make_encoder(self, name: str) -> Encoder:
        return ENCODERS[name](**{field.name: getattr(self, field.name) for field in fields(ENCODERS[name])})


class TextSettings(EncoderSettings):
    """The settings of a model with one text encoder. Its `batch.text` is [B, T, text_width]."""

    encoder: EncoderName = Field("count", description="the text encoder")

    def get_text_encoders(self) -> list[Encoder]:
        return [self._make_encoder(self.encoder)]


class OptionalTextSettings(EncoderSettings):
    encoder: Literal["none", EncoderName] = Field("none", description="the text encoder, if any")

    def get_text_encoders(self) -> list[Encoder]:
        return [] if self.encoder == "none" else [self._make_encoder(self.encoder)]


class HybridTextSettings(EncoderSettings):
    encoders: Annotated[str, BeforeValidator(_validate_encoder_names)] = Field(
        "count,word2vec", description="two or more text encoders, separated by commas"
    )

    def get_text_encoders(self) -> list[Encoder]:
        return list(map(self._make_encoder, self.encoders.split(",")))
