"""Models for llama.cpp: its names, metadata and vocabularies, and what it can run quantized."""
