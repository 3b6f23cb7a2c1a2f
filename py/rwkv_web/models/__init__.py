"""The maths of each RWKV version, traced into a list of stages that any back end can run."""
