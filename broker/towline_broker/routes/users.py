"""Users, their tokens, and the record of what they changed."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["users"])
