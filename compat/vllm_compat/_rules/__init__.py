"""The rules, one to a file. Files that start with an underscore are the engine that runs them.

A rule gets a `Case`: one contact, a release and the base. It knows no command and no output format.
"""
