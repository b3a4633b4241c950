"""All code that uses Ax's private API. Check it against each new version of Ax."""

from fisher_design_ax.private import modular as modular  # registers on import
