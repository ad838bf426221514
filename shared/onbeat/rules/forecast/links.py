"""Which tasks can affect one another, quotas apart: those joined by any path of mutexes, pools and chains."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from onbeat.rules.forecast.profile import Profile


class Links:
    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles = profiles
        self._members: dict[str, list[str]] = defaultdict(list)
        self._groups: dict[str, dict[str, None]] = {}
        for profile in profiles.values():
            for link in _links(profile):
                self._members[link].append(profile.name)

    def around(self, names: Iterable[str]) -> Collection[str]:
        """These tasks, and all that are linked to them."""
        groups = {id(group): group for group in map(self._group, names)}
        if len(groups) == 1:
            return next(iter(groups.values()))
        return dict.fromkeys(name for group in groups.values() for name in group)

    def _group(self, first: str) -> dict[str, None]:
        if first not in self._groups:
            group, pending, seen = {first: None}, [first], set[str]()
            while pending:
                for link in _links(self._profiles[pending.pop()]):
                    if link not in seen:
                        seen.add(link)
                        pending += (name for name in self._members[link] if name not in group)
                        group.update(dict.fromkeys(self._members[link]))
            self._groups.update(dict.fromkeys(group, group))
        return self._groups[first]


def _links(profile: Profile) -> list[str]:
    throttle = [profile.throttle.pool] if profile.throttle else []
    return [*profile.demands, *throttle, f"task:{profile.name}", *(f"task:{parent}" for parent in profile.parents)]
