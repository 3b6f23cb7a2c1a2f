"""Naming dialects."""
