"""Towline: run many tasks on clusters and desktops."""
