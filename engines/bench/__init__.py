"""`python -m engines.bench`: times engines through the public API alone.

`_catalogue` says what can be timed. `_measuring` and `_importing` both give rows (`_results`),
and `_reporting` turns those into tables, findings and files.
"""
