"""Choosing a model's class by its checkpoint."""
