"""Bundles and their tasks, from submission to delivery."""
