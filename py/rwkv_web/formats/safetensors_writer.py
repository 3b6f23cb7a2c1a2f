from rwkv_web.formats.writers.safetensors import SLICE_BYTES, Streamed, Written, write_safetensors

__all__ = ["SLICE_BYTES", "Streamed", "Written", "write_safetensors"]
