"""Apptainer and Singularity, which share a command line."""

from towline_containers.apptainer.runtime import Apptainer

__all__ = ["Apptainer"]
