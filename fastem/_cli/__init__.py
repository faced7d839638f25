"""The command line: arguments in, files out."""

import click

import fastem
from fastem._cli.fit import fit
from fastem._cli.predict import predict


@click.group(
    commands=[fit, predict],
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
