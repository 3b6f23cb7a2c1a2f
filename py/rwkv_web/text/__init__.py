"""Tokenizers, sampling, chat templates, stop rules and grammars. Nothing here knows a model."""
