"""From rows to everything that a benchmark writes: tables, findings, JSON, CSV and HTML."""

from ._outputs import add_output_options, check_output_options, publish

__all__ = ["add_output_options", "check_output_options", "publish"]
