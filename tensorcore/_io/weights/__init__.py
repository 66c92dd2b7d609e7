"""The layouts in which other tools keep a quantized weight as several safetensors entries."""
