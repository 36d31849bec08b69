"""The built-in pack. Every public module or sub-package here is searched for patches."""
