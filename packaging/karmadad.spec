# PyInstaller's recipe for dist/karmadad, one executable with Python inside. `make binary` runs it.
from pathlib import Path

from PyInstaller.utils.hooks import collect_submodules, copy_metadata

root = Path(SPECPATH).parent
package = root / "karmadad"

# Commands are imported by name when they run, which no analysis can follow. No command uses karmadad.testing.
sources = [path for path in package.rglob("*.py") if not path.is_relative_to(package / "testing")]
modules = [".".join(path.relative_to(root).with_suffix("").parts) for path in sources]
files = [*package.rglob("*.lua"), *package.glob("server/ui/templates/*"), *package.glob("server/ui/static/*")]
data = [(str(path), str(path.parent.relative_to(root))) for path in files]

analysis = Analysis(
    [str(root / "packaging" / "entry.py")],
    pathex=[str(root)],
    hiddenimports=[name.removesuffix(".__init__") for name in modules] + collect_submodules("uvloop"),
    datas=data + copy_metadata("karmadad"),
    # Optional imports of our libraries, which the development environment happens to satisfy.
    excludes=["_pytest", "hypothesis", "kubernetes_asyncio", "mypy", "pytest", "setuptools", "tkinter"],
)
EXE(PYZ(analysis.pure), analysis.scripts, analysis.binaries, analysis.datas, name="karmadad", upx=False)
