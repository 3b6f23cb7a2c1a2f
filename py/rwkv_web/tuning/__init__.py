"""Training a state or a LoRA on a frozen model, and measuring how well a model predicts a text."""
