"""Shader source and its parameters: WGSL templates, weight layouts and tile shapes."""
