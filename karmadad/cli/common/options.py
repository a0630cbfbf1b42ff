"""Options and value types that several commands have."""

import click


class _Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from karmadad.core.durations import InvalidDuration, parse_duration

        text = str(value)
        try:
            seconds = parse_duration(f"{text}s" if text[-1:].isdecimal() else text)
        except InvalidDuration as error:
            self.fail(str(error), param, ctx)
        if seconds <= 0:
            self.fail("must be greater than 0", param, ctx)
        return seconds


def comma_separated(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """The callback for an option that can be repeated, or given a list."""
    return list(dict.fromkeys(name for value in values for part in value.split(",") if (name := part.strip())))


DURATION = _Duration()

namespace_option = click.option("-n", "--namespace", metavar="NAME", default="", help="By default the context's.")
clusters_option = click.option(
    "-C",
    "--clusters",
    "--cluster",
    metavar="NAME,...",
    multiple=True,
    callback=comma_separated,
    help="The members to ask. By default all.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
