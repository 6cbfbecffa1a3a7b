"""Pilots: their joining, syncing and leaving."""
