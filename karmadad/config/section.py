"""What every part of the config has in common."""

import math
import re
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import force_setattr

from karmadad.runtime.settings import Address, ConfigError, ListenError

CENTURY = 100 * 365 * 86400
LABEL_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


class Section(Struct, frozen=True, kw_only=True, rename="camel"):
    """The base of every part of the config. Its checks name the key as the file spells it."""

    def _require(self, holds: object, name: str, problem: str, *inner: str | int) -> None:
        if not holds:
            raise ConfigError(problem, self.__struct_encode_fields__[self.__struct_fields__.index(name)], *inner)

    def _number(self, name: str) -> float:
        """The field's value. A program may have written a duration as the file does."""
        value: float = getattr(self, name)
        self._require(isinstance(value, int | float), name, "must be a number; in code, a duration is in seconds")
        return value

    def _address(self, name: str) -> None:
        try:
            Address.parse(str(getattr(self, name)))
        except ListenError as error:
            self._require(False, name, str(error))

    def _positive(self, *names: str) -> None:
        for name in names:
            self._require(0 < self._number(name) < math.inf, name, "must be greater than 0")

    def _not_negative(self, *names: str) -> None:
        for name in names:
            self._require(0 <= self._number(name) < math.inf, name, "must be 0 or greater")

    def _accept_text_as_path(self, name: str) -> None:
        if isinstance(value := getattr(self, name), str):
            force_setattr(self, name, Path(value).expanduser())


def is_server_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return bool(re.fullmatch(r"https://[-\w.:\[\]]+/?", text, re.ASCII) and parts.hostname) and parts.port != 0
    except ValueError:
        return False
