"""Borrow a machine only while its owner does not need it."""
