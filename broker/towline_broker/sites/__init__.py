"""Registered sites, and the allocations that are asked of them."""
