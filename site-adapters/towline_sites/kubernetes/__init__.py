"""Kubernetes, where each allocation is a Job."""

from towline_sites.kubernetes.adapter import KubernetesAdapter

__all__ = ["KubernetesAdapter"]
