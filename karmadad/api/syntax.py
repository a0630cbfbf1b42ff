"""The forms of Kubernetes' small strings, as patterns that Python, schemas and CEL all read alike."""

import re

from karmadad.api.names import DNS_SUBDOMAIN

_LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"

LABEL_KEY = f"^({DNS_SUBDOMAIN}/)?{_LABEL_NAME}$"
# RE2 cannot look ahead, so the length of a key's prefix takes a pattern of its own.
LABEL_KEY_LENGTH = "^([^/]{0,253}/)?[^/]*$"
LABEL_VALUE = f"^({_LABEL_NAME})?$"
JSON_POINTER = "^(/.*)?$"
QUANTITY = "^[+-]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"

_KEY, _KEY_LENGTH, _VALUE = map(re.compile, (LABEL_KEY, LABEL_KEY_LENGTH, LABEL_VALUE))


def is_label_key(text: str) -> bool:
    return bool(_KEY_LENGTH.fullmatch(text) and _KEY.fullmatch(text))


def is_label_value(text: str) -> bool:
    return bool(_VALUE.fullmatch(text))


def is_annotation_key(text: str) -> bool:
    return is_label_key(text.lower())
