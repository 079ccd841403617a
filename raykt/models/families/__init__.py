"""One module per model family. The registry discovers every `Model` subclass here that declares a `name`."""
