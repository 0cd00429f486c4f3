"""`python -m engines.bench`: times engines through the public API alone.

`_catalogue` says what can be timed and `_workloads` how. `_run` has worker processes (`_crew`,
`_worker`) time it and `_referee` check it. `_rows` go to `_table` and `_files`.
"""
