"""Ways to store an order with SQLAlchemy and psycopg. Each has a flaw, unless MENDED=1."""

import sys
import threading
import time
from contextlib import nullcontext, suppress

import psycopg
import redis
import requests
from redis.backoff import NoBackoff
from redis.retry import Retry
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from .database import new_engine
from .serving import MENDED, REDIS_TIMEOUTS, TIMEOUT, Request, serve, url

INSERT = "INSERT INTO orders (reference, note) VALUES (:reference, 'a private note')"
INSERT_ONCE = "INSERT INTO orders (reference, key) VALUES (:reference, :reference) ON CONFLICT DO NOTHING"
SELL = "UPDATE stock SET sold = sold + 1"

engine = new_engine()
slow_engine = create_engine(
    "postgresql+psycopg://", creator=lambda: psycopg.connect(url("db"), options="-c post_auth_delay=1")
)


def commit(reference: str, *statements: str) -> None:
    with engine.begin() as connection:
        for statement in statements:
            connection.execute(text(statement), {"reference": reference})


def commit_with_retry(reference: str, statement: str) -> None:
    try:
        commit(reference, statement)
    except DBAPIError:
        time.sleep(0.1)
        commit(reference, statement)


def post(address: str, reference: str, key: str | None) -> None:
    headers = {"Idempotency-Key": key} if key else {}
    requests.post(address, json={"reference": reference}, headers=headers, timeout=TIMEOUT).raise_for_status()


def transaction(request: Request) -> None:
    """Two transactions leave an order that was never taken from the stock."""
    if MENDED:
        commit(request.reference, INSERT, SELL)
    else:
        commit(request.reference, INSERT)
        commit(request.reference, SELL)


def swallowed_error(request: Request) -> None:
    """After an error in a transaction, Postgres answers COMMIT with a rollback, and nothing raises."""
    with engine.begin() as connection:
        connection.execute(text(INSERT), {"reference": request.reference})
        with nullcontext() if MENDED else suppress(DBAPIError):
            connection.execute(text(SELL))


def retried_insert(request: Request) -> None:
    commit_with_retry(request.reference, INSERT_ONCE if MENDED else INSERT)


def outbox(request: Request) -> None:
    """Without the outbox, a receipt that cannot be sent at once is never sent."""
    if MENDED:
        commit(request.reference, INSERT, "INSERT INTO outbox VALUES (:reference)")
    else:
        commit(request.reference, INSERT)
        with suppress(requests.RequestException):
            post(url("mail") + "/receipts", request.reference, request.reference)


def empty_outbox() -> None:
    while True:
        time.sleep(0.1)
        with suppress(SQLAlchemyError, requests.RequestException):
            with engine.connect() as connection:
                references = connection.scalars(text("SELECT reference FROM outbox")).all()
            for reference in references:
                post(url("mail") + "/receipts", reference, reference)
                commit(reference, "DELETE FROM outbox WHERE reference = :reference")


def saga(request: Request) -> None:
    """Without the refund, a customer pays for an order that was not stored."""
    post(url("payments") + "/charges", request.reference, request.reference)
    try:
        commit_with_retry(request.reference, INSERT_ONCE)
    except SQLAlchemyError:
        if MENDED:
            post(url("payments") + "/refunds", request.reference, f"refund-{request.reference}")
        raise


def idempotency_key(request: Request) -> None:
    """A client may send a failed request again, but that is safe only if its key reaches payments."""
    post(url("payments") + "/charges", request.reference, request.idempotency_key if MENDED else None)
    commit(request.reference, INSERT_ONCE)


def cache_fill(request: Request) -> None:
    """It has no flaw: the cache's entry may be lost, and may outlast a failed order."""
    key = "product:" + request.path.rpartition("/")[2]
    once = Retry(NoBackoff(), 0)
    with redis.from_url(url("cache"), retry=once, **REDIS_TIMEOUTS) as cache:
        name = None
        with suppress(redis.RedisError):
            name = cache.get(key)
        if name is None:
            with engine.connect() as connection:
                name = connection.scalar(text("SELECT name FROM products"))
            with suppress(redis.RedisError):
                cache.set(key, str(name), ex=60)
    commit(request.reference, INSERT)


def read(_: Request) -> None:
    with engine.connect() as connection:
        connection.execute(text("SELECT name FROM products"))


def slow_login(_: Request) -> None:
    """Each new connection of its pool takes a second."""
    with slow_engine.connect() as connection:
        connection.execute(text("SELECT name FROM products"))


if __name__ == "__main__":
    if MENDED and sys.argv[1] == "outbox":
        threading.Thread(target=empty_outbox, daemon=True).start()
    serve(
        transaction,
        swallowed_error,
        retried_insert,
        outbox,
        saga,
        idempotency_key,
        cache_fill,
        read,
        slow_login,
    )
