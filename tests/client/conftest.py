"""Each test runs with both clients. The asynchronous one is behind a wrapper that awaits what it returns."""

import asyncio
import inspect
import itertools

import pytest

from onbeat.client import AsyncClient, Client
from onbeat.client._methods import Resource
from tests.support.server import Server

_numbers = itertools.count()


class Awaited:
    def __init__(self, inner, runner):
        self._inner, self._runner = inner, runner

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if isinstance(member, Resource):
            return Awaited(member, self._runner)
        return lambda *arguments, **options: self._outcome(member(*arguments, **options))

    def _outcome(self, returned):
        return self._items(returned) if inspect.isasyncgen(returned) else self._runner.run(returned)

    def _items(self, items):
        async def following():
            return await anext(items, None)

        return iter(lambda: self._runner.run(following()), None)


@pytest.fixture(params=["plain", "async"])
def connect(request):
    made = []
    with asyncio.Runner() as runner:

        def client(*arguments, **options):
            plain = request.param == "plain"
            made.append(Client(*arguments, **options) if plain else Awaited(AsyncClient(*arguments, **options), runner))
            return made[-1]

        yield client
        for each in made:
            each.close()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("client") / "data") as started:
        yield started


@pytest.fixture
def client(connect, server):
    tenant = f"t{next(_numbers)}"
    server.call("PUT", f"/tenants/{tenant}", {"allowed_targets": ["http://127.0.0.1:*"]})
    return connect(server.url, server.token, tenant=tenant)
