"""The command line: arguments in, files out."""

import click

import fastem
from fastem._cli.command import Command
from fastem._cli.demo import demo
from fastem._cli.describe import describe
from fastem._cli.fit import fit
from fastem._cli.predict import predict
from fastem._cli.show import show


@click.group(
    commands=[fit, predict, show, describe, demo],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": lambda name: name.replace("_", "-"),
    },
)
@click.version_option(fastem.__version__, prog_name="fastem")
def main() -> None:
    """Fit mixture models to files of any size.

    \b
      fastem demo                                         see it work; needs no data
      fastem describe trips.csv                           what is in each column?
      fastem fit trips.csv -k 1:9 -o model.npz            how many groups, and where?
      fastem predict model.npz trips.csv -o labels.csv    which group is each row in?
      fastem show model.npz --plot model.png              look at the model again

    Results go to standard output, and messages to standard error. Each command has its own --help.
    """


@main.command("compile", cls=Command)
def compile_kernels() -> None:
    """Compile every kernel ahead of time.

    Otherwise each is compiled on first use, and kept. Run this when building a container image, on
    the kind of processor that will run it. Set NUMBA_CACHE_DIR to choose where the kernels go.
    """
    fastem.precompile()
    click.echo("All kernels are compiled.")
