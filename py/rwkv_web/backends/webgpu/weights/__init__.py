"""A model's matrices on the GPU: where they lie, and how they are uploaded and merged."""
