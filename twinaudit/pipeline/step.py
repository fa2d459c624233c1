"""The name under which a step's function is shown."""

from collections.abc import Callable

TITLES: dict[Callable[..., str], str] = {}


def step(title: str) -> Callable[[Callable[..., str]], Callable[..., str]]:
    def register(function: Callable[..., str]) -> Callable[..., str]:
        TITLES[function] = title
        return function

    return register
