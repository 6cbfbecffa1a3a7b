"""Specs, the task lifecycle, ClassAds and submit files: no server and no network."""
