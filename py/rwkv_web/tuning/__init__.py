"""Training a state or a LoRA on a frozen model, and measuring how well a model predicts a text.

The entry points are functions of a loaded model: `training.tune`, `estimate.estimate_tuning`,
`evaluation.evaluate` and `datasets.preview.preview`.
"""
