"""Tell who is calling. The store has the last word on every token, but neither a flood nor a guesser reaches it."""

import asyncio
import contextlib
import time

import sqlalchemy as sa

from towline_broker.accounts.callers import Caller, authenticate, token_digest
from towline_broker.routes.rates import Allowance, Bucket, TooFastError
from towline_broker.store.room import StoreError
from towline_broker.store.tables import tokens
from towline_broker.store.writer import Store, Tx, slices
from towline_core.errors import AccessError

_BAD_TOKENS_PER_SECOND = 50.0
_SIFTING_SECONDS = 0.25
_TOKENS_REMEMBERED = 100_000
_SCRAPE_PATIENCE_SECONDS = 3.0


class UnknownTokenError(TooFastError, AccessError):
    """One of too many. Asking again would not help."""


class Callers:
    def __init__(self, store: Store, rate: float, most_held: int) -> None:
        self._store, self._rate, self._most_held = store, rate, most_held
        self._allowances: dict[tuple[str, int, int | None], Allowance] = {}
        self._by_digest: dict[str, tuple[Caller, Allowance]] = {}  # of the tokens that were good when last shown
        # One for all addresses: a guesser may have many, and may share one with honest callers.
        self._strangers = Bucket(_BAD_TOKENS_PER_SECOND, time.monotonic())
        self._unsifted: dict[str, str] = {}  # tokens, by digest
        self._sifting: asyncio.Task[dict[str, Caller | AccessError]] | None = None

    async def admit(self, token: str, cost: float, *, checked_later: bool = False) -> tuple[Caller, Allowance]:
        """With `checked_later`, a token that was good last time is let in. Its request's own job must check it."""
        if not token:
            raise AccessError(
                "this request carries no token", fix="Ask the broker's admin for one, then use `towline login URL`."
            )
        digest = token_digest(token)
        if digest not in self._by_digest:
            return await self._admit_stranger(token, digest, cost)
        caller, allowance = self._by_digest[digest]
        allowance.spend(cost, time.monotonic())
        if checked_later and caller.role == "pilot":
            return caller, allowance
        try:
            return await self._store.run(authenticate, token), allowance
        except AccessError:
            self.forget(token)
            raise

    async def admit_scraper(self, token: str) -> tuple[Caller, Allowance]:
        """While the store does not answer, its last word on the token stands, so that metrics can tell of that."""
        known = self._by_digest.get(token_digest(token))
        if known is None:
            return await self.admit(token, 1.0)
        if self._store.is_up:
            with contextlib.suppress(StoreError, TimeoutError):
                return await asyncio.wait_for(self.admit(token, 1.0), _SCRAPE_PATIENCE_SECONDS)
        return known

    def forget(self, token: str) -> None:
        """It may no longer hold."""
        self._by_digest.pop(token_digest(token), None)

    async def _admit_stranger(self, token: str, digest: str, cost: float) -> tuple[Caller, Allowance]:
        if self._strangers.seconds_until(1, time.monotonic()):
            caller = await self._authenticate_in_a_crowd(token, digest)
        else:
            self._strangers.spend(1)  # beforehand, or any number could ask at once
            caller = await self._store.run(authenticate, token)
            self._strangers.refund(1)
        if len(self._by_digest) >= _TOKENS_REMEMBERED:
            self._by_digest.clear()
        allowance = self._allowance_of(caller)
        self._by_digest[digest] = caller, allowance
        allowance.spend(cost, time.monotonic())
        return caller, allowance

    async def _authenticate_in_a_crowd(self, token: str, digest: str) -> Caller:
        """All who come within a moment share one job, so a good token is delayed once and never refused."""
        self._unsifted[digest] = token
        self._sifting = self._sifting or asyncio.create_task(self._sift())
        verdict = (await asyncio.shield(self._sifting)).get(digest)
        if verdict is None:
            cause = "the broker does not know this token, and is getting too many such requests"
            raise UnknownTokenError(cause, fix="Ask its admin for a token, then use `towline login URL`.")
        if isinstance(verdict, AccessError):
            raise AccessError(verdict.cause, fix=verdict.fix)
        return verdict

    async def _sift(self) -> dict[str, Caller | AccessError]:
        await asyncio.sleep(_SIFTING_SECONDS)
        shown, self._unsifted, self._sifting = self._unsifted, {}, None
        return await self._store.run(_verdicts, shown)

    def _allowance_of(self, caller: Caller) -> Allowance:
        # Users can make any number of tokens, so theirs share one. An admin's pilots may be the whole pool.
        is_apart = caller.admin and caller.role != "user"
        key = (caller.role, caller.user_id, caller.token_id if is_apart else None)
        if key not in self._allowances:
            if len(self._allowances) >= _TOKENS_REMEMBERED:
                self._allowances.clear()
            whose = caller.name if caller.role == "user" else f"{caller.name}'s {caller.role}s"
            self._allowances[key] = Allowance(whose, self._rate, self._most_held, time.monotonic())
        return self._allowances[key]


def _verdicts(tx: Tx, shown: dict[str, str]) -> dict[str, Caller | AccessError]:
    """On those of the tokens that were ever issued."""
    verdicts: dict[str, Caller | AccessError] = {}
    for some in slices(shown):
        for digest in tx.db.scalars(sa.select(tokens.c.digest).where(tokens.c.digest.in_(some))).all():
            try:
                verdicts[digest] = authenticate(tx, shown[digest])
            except AccessError as error:
                verdicts[digest] = error
    return verdicts
