"""`pocl submit`."""

import signal
from typing import Any

import click

from pocl.cli.output import json_option, print_json, printable
from pocl_chaincode.encoding import MONEY
from pocl_ledger.home import Home
from pocl_submitter.outbox import Outbox
from pocl_submitter.submitter import Report, Submitter
from pocl_submitter.wallets import choose_wallets


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if number != number:
            self.fail("nan is not a number", param, ctx)
        return number


@click.command("submit", context_settings={"show_default": True})
@click.option("--rate", type=_Number(0.001, 1e9), default=100, help="Transfers a second.")
@click.option("--duration", type=_Number(0.001, 1e9), default=10, help="Seconds.")
@click.option("--amount", type=_Number(1 / MONEY, 1e9), default=0.0001, help="Of each transfer.")
@click.option("--from", "senders", multiple=True, metavar="NAME", help="[default: every wallet]")
@click.option("--url", help="The admin app to use. [default: the home's first]")
@json_option
def command(
    rate: float,
    duration: float,
    amount: float,
    senders: tuple[str, ...],
    url: str | None,
    as_json: bool,
) -> None:
    """Send signed transfers between the wallets in $POCL_HOME, and report how they fared."""
    home = Home.find()
    wallets = choose_wallets(home, url, senders)
    with home.connect(url=url) as ledger, Outbox(home.folder / "outbox") as outbox:
        submitter = Submitter(ledger, outbox, *wallets, round(amount * MONEY))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: submitter.stop.set())
        report = submitter.run(rate, duration)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if report.pending:
        raise click.ClickException(
            f"{report.pending} transfers are pending: the next `pocl submit` sends them again"
        )


def _print_report(report: Report) -> None:
    if report.recovered:
        click.echo(f"settled {report.recovered} transfers that an earlier run left")
    click.echo(f"sent {report.sent}, accepted {report.accepted}, refused {report.refused}")
    click.echo(f"{report.per_second:g} accepted a second, over {report.seconds:.1f} s")
    if latency := report.latency:
        click.echo(f"latency: median {latency.median:.3f} s, 99% within {latency.p99:.3f} s")
    for reason, count in report.reasons.items():
        click.echo(f"{count}: {printable(reason)}")
