"""From any container and naming dialect to one canonical set of lazy tensors.

`loader` takes the steps in order: `wrappers` removes prefixes, `refusals` turns away other models,
a dialect gives BlinkDL's names, `spec` checks the shapes and `leftovers` judges the other tensors.
`adapters` and `tuned_states` read the files that go on top of a model.
"""

from rwkv_web.checkpoint.checkpoint import Checkpoint, checkpoint_of
from rwkv_web.checkpoint.loader import kind_of_files, open_checkpoint
from rwkv_web.checkpoint.spec import Spec

__all__ = ["Checkpoint", "Spec", "checkpoint_of", "kind_of_files", "open_checkpoint"]
