"""`pocl audit`."""

import click

from pocl.auditing.audit import audit
from pocl.cli.output import json_option, print_json, printable


@click.command("audit")
@click.argument("where", metavar="[DIR|URL]", required=False)
@json_option
def command(where: str | None, as_json: bool) -> None:
    """Recompute every winner, model and payment. Exit 0, or 1 with the first fault."""
    findings = audit(where)
    if as_json:
        print_json({"passed": findings.passed, **vars(findings)})
    elif findings.passed:
        counts = (f"{number:,} {what}" for what, number in findings.checked.items())
        click.echo(f"The audit passed: {', '.join(counts)}.\n\nIt could not check:")
        for matter in findings.unchecked:
            click.echo(f"- {printable(matter)}")
    else:
        click.echo(f"The audit failed: {printable(findings.fault)}")
    raise SystemExit(0 if findings.passed else 1)
