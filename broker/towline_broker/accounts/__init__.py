"""Users, their tokens, quotas and consent, and the record of what they changed."""

from towline_broker.accounts.callers import Caller, ForbiddenError, authenticate, token_digest
from towline_broker.accounts.issuing import issue_token
from towline_broker.accounts.roster import add_user, owner_token, set_group_weight, set_user_group

__all__ = [
    "Caller",
    "ForbiddenError",
    "add_user",
    "authenticate",
    "issue_token",
    "owner_token",
    "set_group_weight",
    "set_user_group",
    "token_digest",
]
