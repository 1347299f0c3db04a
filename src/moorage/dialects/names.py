"""Kubernetes' rules for names and labels."""

import re

NODE_ID_LABEL_KEY = "ray.io/node-id"  # Ray's way to name a node. No node has this label.

_DNS_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_PART}(?:\.{_DNS_PART})*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_LONGEST_DNS_NAME = 253


def is_dns_name(text: str) -> bool:
    return len(text) <= _LONGEST_DNS_NAME and bool(_DNS_NAME.fullmatch(text))


def is_label_value(text: str) -> bool:
    """False for the empty text, though a label may have that."""
    return bool(_LABEL_VALUE.fullmatch(text))


def is_label_key(text: object) -> bool:
    if not isinstance(text, str):
        return False
    prefix, slash, name = text.rpartition("/")
    return is_label_value(name) and (not slash or is_dns_name(prefix))
