"""The two clients. They have the same methods, and differ only in how they wait."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Self

from onbeat.client._exchange import Exchange, Plan, Response, seconds
from onbeat.client._methods import Call, Resource, Transport
from onbeat.client._resources import Alerts, Delayed, Events, Runs, Tasks
from onbeat.client._transports import Awaiting, Blocking


class _Client(Resource[Transport]):
    _make_transport: Callable[[str, float], Transport]

    tasks: Tasks[Transport]
    runs: Runs[Transport]
    delayed: Delayed[Transport]
    events: Events[Transport]
    alerts: Alerts[Transport]

    def __init__(
        self,
        url: str,
        token: str | Callable[[], str],
        *,
        tenant: str | None = None,
        timeout: float | timedelta = 60,
        retries: int = 5,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`token` is an API key or an OIDC token, or a function that is asked for one before each request.

        `tenant` is for a platform key that acts in another tenant. `timeout` is in seconds, for each try.
        """
        exchange = Exchange(url, token, tenant, retries, headers or {})
        transport: Any = self._make_transport(url, seconds(timeout))
        super().__init__(exchange, transport)
        self.tasks, self.runs = Tasks(exchange, transport), Runs(exchange, transport)
        self.delayed, self.events = Delayed(exchange, transport), Events(exchange, transport)
        self.alerts = Alerts(exchange, transport)

    @Call
    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Plan[Response]:
        """Calls any route, with the same retries and errors. `body` is sent as JSON, unless it is bytes."""
        if (method := method.upper()) in ("GET", "HEAD", "DELETE"):
            return self._exchange.request(method, path, body, query, headers)
        own = next((value for name, value in (headers or {}).items() if name.lower() == "idempotency-key"), None)
        others = {name: value for name, value in (headers or {}).items() if name.lower() != "idempotency-key"}
        return self._exchange.change(method, path, body, query, others, idempotency_key or own)


class Client(_Client[Blocking]):
    """Threads may share one."""

    _make_transport = Blocking

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client[Awaiting]):
    """For asyncio. Use it within one event loop, and close it there."""

    _make_transport = Awaiting

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
