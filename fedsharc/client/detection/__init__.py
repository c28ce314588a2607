"""Scoring rows with a trained model."""
