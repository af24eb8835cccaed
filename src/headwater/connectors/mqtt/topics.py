"""Topics with named parts, like `meters/{key}/{column}`."""

import re
from functools import lru_cache
from itertools import combinations, takewhile, zip_longest

from headwater.formats.messages import Labels

_NAMED = ("{key}", "{column}")
_NO_CHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_UNSAFE = re.compile(rf"[%+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NO_CHARACTERS}]|^\$")
_LONGEST_KEY = 1000  # characters of it in a topic


def check_filter(topic: str) -> str:
    levels = topic.split("/")
    if levels[0] == "$share":
        raise ValueError("a shared subscription splits each device's readings between its members. Use a plain one")
    if (
        not topic
        or "#" in levels[:-1]
        or any(set(level) & set("+#{}\0") for level in levels if level not in ("+", "#", *_NAMED))
    ):
        raise ValueError(f'in "{topic}", each of +, {{key}} and {{column}} must be a whole level, and # the last')
    return topic


def check_apart(topics: list[str]) -> list[str]:
    """A broker may send a message once for each subscription that it matches."""
    for one, other in combinations(sorted(set(map(subscription, topics))), 2):
        levels = takewhile(lambda pair: "#" not in pair, zip_longest(one.split("/"), other.split("/")))
        if all(a == b or ("+" in (a, b) and None not in (a, b)) for a, b in levels):
            raise ValueError(f'"{one}" and "{other}" overlap, so some messages would count twice')
    return topics


def check_template(topic: str) -> str:
    if not topic or set(topic.replace("{key}", "")) & set("+#{}\0"):
        raise ValueError(f'"{topic}" may hold {{key}}, but no wildcard and no other name in braces')
    return topic


def subscription(topic: str) -> str:
    return "/".join("+" if level in _NAMED else level for level in topic.split("/"))


def labels_by(pattern: str, topic: str) -> Labels | None:
    """None if the topic does not match."""
    wanted, levels = pattern.split("/"), topic.split("/")
    if wanted[-1] == "#" and len(levels) >= len(wanted) - 1:
        wanted[-1:] = ["+"] * (len(levels) - len(wanted) + 1)
    if len(wanted) != len(levels) or (topic.startswith("$") and not pattern.startswith("$")):
        return None
    parts: dict[str, list[str]] = {"{key}": [], "{column}": [], "+": []}
    for want, level in zip(wanted, levels, strict=True):
        if want in parts:
            parts[want].append(level)
        elif want != level:
            return None
    return Labels("/".join(parts["{key}"]) or None, ".".join(parts["{column}"]) or None, "/".join(parts["+"]) or None)


@lru_cache(10_000)
def topic_for(template: str, key: str) -> str:
    """What a topic cannot hold of the key is written as in a URL."""
    safe = _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), key[:_LONGEST_KEY])
    return template.replace("{key}", safe if safe.count("/") < 100 else safe.replace("/", "%2F")) or "%"
