"""The commands of `kubectl exec`. Each is imitated on the container's files in memory, so none reaches this machine."""

import hashlib
import io
import posixpath
import shlex
import tarfile
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import anyio

from karmadad.local.sandbox.kubelet.containers import SimulatedContainer

MAX_BYTES = 64 << 20  # of a container's files, and of input that is read whole
MAX_FILES = 10_000
_MAX_LINE = 1 << 16
_MAX_SHELLS = 20  # within one another


class ProgramError(Exception):
    """A command has failed, and says why."""


class ShellExit(Exception):
    """`exit` was called."""


@dataclass(frozen=True)
class Stdio:
    """A command's streams. `read` gives no bytes at the end."""

    read: Callable[[], Awaitable[bytes]]
    write: Callable[[bytes], Awaitable[None]]
    write_error: Callable[[bytes], Awaitable[None]]
    tty: bool = False


class Programs:
    """Runs commands in one container. The method `_run_NAME` is the command NAME."""

    def __init__(self, container: SimulatedContainer, stdio: Stdio, depth: int = 0) -> None:
        self._container = container
        self._files = container.files
        self._stdio = stdio
        self._depth = depth

    async def run(self, argv: Sequence[str]) -> int:
        """The command's exit code."""
        name = posixpath.basename(argv[0])
        known = sorted(each.removeprefix("_run_") for each in vars(Programs) if each.startswith("_run_"))
        if name not in known:
            await self._stdio.write_error(f"{argv[0]}: not found; the sandbox has {', '.join(known)}\n".encode())
            return 127
        try:
            return await getattr(self, f"_run_{name}")(list(argv[1:])) or 0
        except (ProgramError, ValueError, tarfile.TarError) as error:
            await self._stdio.write_error(f"{name}: {error}\n".encode(errors="replace"))
            return 1

    async def _run_true(self, _: list[str]) -> None:
        pass

    async def _run_false(self, _: list[str]) -> int:
        return 1

    async def _run_echo(self, words: list[str]) -> None:
        await self._print(" ".join(words))

    async def _run_hostname(self, _: list[str]) -> None:
        await self._print(self._container.pod)

    async def _run_env(self, _: list[str]) -> None:
        await self._print(*(f"{name}={value}" for name, value in self._container.environment.items()))

    async def _run_printenv(self, names: list[str]) -> int:
        environment = self._container.environment
        await (self._print(*(environment[n] for n in names if n in environment)) if names else self._run_env([]))
        return int(not environment.keys() >= set(names))

    async def _run_sleep(self, arguments: list[str]) -> None:
        await anyio.sleep(max(0, sum(map(float, arguments))))

    async def _run_cat(self, names: list[str]) -> None:
        for name in names:
            await self._stdio.write(self._load(name))
        while not names and (data := await self._stdio.read()):
            await self._stdio.write(data)

    async def _run_tee(self, names: list[str]) -> None:
        data = await self._read_all()
        for name in names:
            self._store(name, data)
        await self._stdio.write(data)

    async def _run_sha256sum(self, names: list[str]) -> None:
        for name in names or ["-"]:
            data = await self._read_all() if name == "-" else self._load(name)
            await self._print(f"{hashlib.sha256(data).hexdigest()}  {name}")

    async def _run_ls(self, arguments: list[str]) -> None:
        for name in _operands(arguments) or ["/"]:
            top, *below = self._tree(name)
            children = [posixpath.basename(path) for path in below if posixpath.dirname(path) == top]
            await self._print(*(children if self._files[top] is None else [name]))

    async def _run_mkdir(self, arguments: list[str]) -> None:
        for name in _operands(arguments):
            self._store(name, None)

    async def _run_rm(self, arguments: list[str]) -> None:
        for name in _operands(arguments):
            for path in set(self._tree(name)) - {"/"}:
                del self._files[path]

    async def _run_test(self, arguments: list[str]) -> int:
        match arguments:
            case ["-e" | "-d" | "-f" as test, name]:
                path = _absolute(name)
                return int(path not in self._files or test == ("-f" if self._files[path] is None else "-d"))
        raise ProgramError("the sandbox has only -e, -d and -f")

    async def _run_tar(self, arguments: list[str]) -> None:
        """What `kubectl cp` asks for."""
        match [argument for argument in arguments if not argument.startswith("--")]:
            case ["cf" | "-cf", "-", *names]:
                await self._stdio.write(self._pack(names))
            case ["xf" | "-xf" | "xmf" | "-xmf", "-", *rest] if not rest or (len(rest), rest[0]) == (2, "-C"):
                self._unpack(await self._read_all(), self._tree(rest[1] if rest else "/")[0])
            case _:
                raise ProgramError("the sandbox has only `tar cf - PATH...` and `tar xf - [-C DIRECTORY]`")

    async def _run_sh(self, arguments: list[str]) -> int:
        if self._depth >= _MAX_SHELLS:
            raise ProgramError("too many shells within one another")
        try:
            if arguments[:1] == ["-c"]:
                code = 0
                for line in "".join(arguments[1:2]).splitlines():
                    code = await self._interpret(line, code)
                return code
            return await self._interact()
        except ShellExit as stop:
            return int(stop.args[0]) % 256

    _run_bash = _run_sh

    async def _interact(self) -> int:
        code, pending = 0, b""
        while True:
            if self._stdio.tty:
                await self._stdio.write(b"$ ")
            while b"\n" not in pending and (data := await self._stdio.read()):
                if len(pending := pending + data) > _MAX_LINE and b"\n" not in pending:
                    raise ProgramError("the line is too long")
            line, end, pending = pending.partition(b"\n")
            try:
                code = await self._interpret(line.decode(errors="replace"), code)
            except (ProgramError, ValueError) as error:
                await self._stdio.write_error(f"sh: {error}\n".encode())
                code = 2
            if not end:
                return code

    async def _interpret(self, line: str, code: int) -> int:
        """Commands joined by `;`, `&&` and `||`."""
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words: list[str] = []
        joint = ";"
        for word in [*lexer, ";"]:
            if word not in (";", "&&", "||"):
                words.append(word)
                continue
            if words and joint != ("&&" if code else "||"):
                code = await self._command(words, code)
            words, joint = [], word
        return code

    async def _command(self, words: list[str], code: int) -> int:
        stdio, target = self._stdio, ""
        match words:
            case ["exit", *given]:
                raise ShellExit(given[0] if given else code)
            case [_, *_, ">&", "2"]:
                words, stdio = words[:-2], replace(stdio, write=stdio.write_error)
            case [_, *_, ">" | ">>" as mode, target]:
                words = words[:-2]
                keeps = mode == ">>" and _absolute(target) in self._files
                self._store(target, self._load(target) if keeps else b"")

                async def append(data: bytes) -> None:
                    self._store(target, self._load(target) + data)

                stdio = replace(stdio, write=append)
        if unknown := [word for word in words if word and not word.strip("();<>|&")]:
            raise ProgramError(f"the sandbox's shell does not know {unknown[0]} there")
        return await Programs(self._container, stdio, self._depth + 1).run(words)

    def _pack(self, names: list[str]) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in (path for name in names for path in self._tree(name)):
                entry, data = tarfile.TarInfo(path.lstrip("/") or "."), self._files[path]
                entry.type, entry.mode = (tarfile.DIRTYPE, 0o755) if data is None else (tarfile.REGTYPE, 0o644)
                entry.size = len(data or b"")
                archive.addfile(entry, io.BytesIO(data or b""))
        return packed.getvalue()

    def _unpack(self, packed: bytes, directory: str) -> None:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            for entry in archive:
                if entry.isdir():
                    self._store(f"{directory}/{entry.name}", None)
                elif entry.isfile() and not entry.issparse() and (content := archive.extractfile(entry)):
                    self._store(f"{directory}/{entry.name}", content.read())

    def _tree(self, name: str) -> list[str]:
        """The path, and then all below it."""
        if (top := _absolute(name)) not in self._files:
            raise ProgramError(f"{name}: No such file or directory")
        return sorted(path for path in self._files if path == top or path.startswith(top.rstrip("/") + "/"))

    def _load(self, name: str) -> bytes:
        if (data := self._files[self._tree(name)[0]]) is None:
            raise ProgramError(f"{name}: Is a directory")
        return data

    def _store(self, name: str, data: bytes | None) -> None:
        """Writes a file, or with None a directory, and the directories above it."""
        path = _absolute(name)
        new: dict[str, bytes | None] = {path: data}
        while path != "/" and len(new) <= MAX_FILES:
            new[path := posixpath.dirname(path)] = None
        for path, content in new.items():
            if (self._files.get(path, content) is None) != (content is None):
                raise ProgramError(f"{path}: {'Not' if content is None else 'Is'} a directory")
        files = self._files | new
        if len(files) > MAX_FILES or sum(len(path) + len(each or b"") for path, each in files.items()) > MAX_BYTES:
            raise ProgramError(f"{name}: No space left on device")
        self._files.update(new)

    async def _read_all(self) -> bytes:
        whole = bytearray()
        while data := await self._stdio.read():
            whole += data
            if len(whole) > MAX_BYTES:
                raise ProgramError(f"the input is larger than {MAX_BYTES >> 20} MiB")
        return bytes(whole)

    async def _print(self, *lines: str) -> None:
        await self._stdio.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))


def _absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def _operands(arguments: list[str]) -> list[str]:
    return [argument for argument in arguments if not argument.startswith("-")]
