"""python -m benchmarks"""

import click

from benchmarks.databases import SOURCES
from benchmarks.datasets import Dataset
from benchmarks.shapes import FULL_SCALE, SHAPES


@click.group()
def main():
    """Measure tableferry beside its peers."""


@main.command()
@click.argument("shape", type=click.Choice(list(SHAPES)))
@click.option("--scale", default=FULL_SCALE, show_default=True)
@click.option("--source", "sources", type=click.Choice(list(SOURCES)), multiple=True, help="Default: all three.")
def data(shape, scale, sources):
    """Build a shape in the source databases, and print its URLs."""
    for source in sources or SOURCES:
        click.echo(Dataset(shape, scale).database(source).url)


main()
