"""A bank of replies to suggest from."""
