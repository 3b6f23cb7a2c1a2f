"""A reader of Hugging Face's `tokenizer.json`, whose own package Pyodide lacks."""
