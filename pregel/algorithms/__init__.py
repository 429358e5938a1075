"""The built-in algorithms. registry.py lists them.

Checkpoints store the names of a program's state fields, parameters, aggregators and given columns,
so renaming one requires a new version in the program's `identity`, and a migration.
"""
