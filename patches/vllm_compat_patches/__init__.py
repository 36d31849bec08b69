"""The built-in pack: one module or sub-package for each area."""
