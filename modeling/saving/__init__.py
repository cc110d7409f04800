"""Checkpoints, with their code and card."""
