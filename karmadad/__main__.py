"""Makes `python -m karmadad` the same as `karmadad`."""

from karmadad.cli import main

if __name__ == "__main__":
    main()
