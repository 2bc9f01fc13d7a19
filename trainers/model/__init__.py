"""One Transformer for every k."""
