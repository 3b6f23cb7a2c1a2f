"""The WebGPU back end. Python plans the dispatches once, and the device replays them."""
