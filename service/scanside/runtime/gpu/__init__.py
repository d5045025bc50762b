"""An NVIDIA GPU through its driver: whether there is one, its streams, and pinned memory."""
