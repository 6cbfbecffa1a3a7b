"""A task's attempts and its checkpoint."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1/bundles", tags=["bundles"])
