"""Backing up, restoring and checking a broker's folder, from outside the broker."""
