"""The back end that runs a model's stages as WGSL kernels. Imports point down this list.

backend                                 loads a model and runs its steps
idle_search                             goes on with calibration while the device is idle
calibration, known_answers, profiling   time the kernels, and check them
search_record                           the fastest shapes so far, in the device's cache
speculation/                            speculative decoding
executor                                a compiled graph, for inference and for training
compiler/                               fuses stages, allocates values and lowers to dispatches
weights/                                matrices on the GPU, and how they get there
device/                                 WebGPU itself, in a browser and natively
shaders/                                WGSL templates, weight layouts and tile shapes
"""
