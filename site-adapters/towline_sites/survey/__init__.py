"""Draft a site file from a cluster's own queues. Nothing is queued for it."""

from towline_sites.survey.draft import Draft, draft_site

__all__ = ["Draft", "draft_site"]
