"""The options with which a command reads a table. Each is named after its key under `data:`."""

import click

decimal_option = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where 1.234 leaves doubt."
)
encoding_option = click.option("--encoding", help="Of a CSV file, such as cp1252. [default: UTF-8]")
sheet_option = click.option("--sheet", help="Of a workbook that holds several tables.")
