"""Makes one definition of a method serve both clients, with the right type in each."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from onbeat.client._exchange import Exchange, Plan
from onbeat.client._transports import Awaiting, Blocking, Pages

P = ParamSpec("P")
T = TypeVar("T")
Transport = TypeVar("Transport", Blocking, Awaiting)


class Resource(Generic[Transport]):
    def __init__(self, exchange: Exchange, transport: Transport) -> None:
        self._exchange = exchange
        self._transport: Transport = transport


def _bound(define: Callable[..., Any], resource: Any, carry_out: Callable[[Any], Any]) -> Any:
    method = define.__get__(resource)
    return update_wrapper(lambda *arguments, **options: carry_out(method(*arguments, **options)), method)


class Call(Generic[P, T]):
    """Decorates a method that is a plan. Calling it gives the plan's result, or with `AsyncClient`, a coroutine."""

    def __init__(self, define: Callable[Concatenate[Any, P], Plan[T]]) -> None:
        self.__wrapped__, self.__doc__ = define, define.__doc__

    @overload
    def __get__(self, resource: None, owner: object) -> Self: ...
    @overload
    def __get__(self, resource: Resource[Blocking], owner: object) -> Callable[P, T]: ...
    @overload
    def __get__(self, resource: Resource[Awaiting], owner: object) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, resource: Any, owner: object) -> Any:
        return self if resource is None else _bound(self.__wrapped__, resource, resource._transport.run)


class Listing(Generic[P, T]):
    """Decorates a method that gives a list's pages. Calling it gives an iterator, which fetches them as it goes."""

    def __init__(self, define: Callable[Concatenate[Any, P], Pages[T]]) -> None:
        self.__wrapped__, self.__doc__ = define, define.__doc__

    @overload
    def __get__(self, resource: None, owner: object) -> Self: ...
    @overload
    def __get__(self, resource: Resource[Blocking], owner: object) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, resource: Resource[Awaiting], owner: object) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, resource: Any, owner: object) -> Any:
        return self if resource is None else _bound(self.__wrapped__, resource, resource._transport.walk)
