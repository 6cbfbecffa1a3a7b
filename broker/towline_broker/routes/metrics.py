"""Metrics for Prometheus."""

from fastapi import APIRouter
from starlette.responses import PlainTextResponse, Response

from towline_broker.routes.base import Admin, TheBroker

METRICS_ROUTE = "/metrics"

router = APIRouter(tags=["operations"])


@router.get(METRICS_ROUTE, response_class=PlainTextResponse)
async def metrics(broker: TheBroker, caller: Admin) -> Response:
    """In Prometheus's text format. It answers while the store is down, to a token that it has seen before."""
    # Most brokers are never scraped.
    from towline_broker.monitoring.exposition import CONTENT_TYPE
    from towline_broker.monitoring.metrics import scrape

    return Response((await scrape(broker, caller)).encode(errors="replace"), media_type=CONTENT_TYPE)
