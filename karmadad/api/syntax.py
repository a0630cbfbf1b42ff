"""The forms of Kubernetes' small strings, as patterns that Python, schemas and CEL all read alike."""

from karmadad.api.names import DNS_SUBDOMAIN

_LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"

LABEL_KEY = f"^({DNS_SUBDOMAIN}/)?{_LABEL_NAME}$"
# RE2 cannot look ahead, so the length of a key's prefix takes a pattern of its own.
LABEL_KEY_LENGTH = "^([^/]{0,253}/)?[^/]*$"
LABEL_VALUE = f"^({_LABEL_NAME})?$"
JSON_POINTER = "^(/.*)?$"
QUANTITY = "^[+-]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
