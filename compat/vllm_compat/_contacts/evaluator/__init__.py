"""An abstract evaluator that follows a plugin's code just far enough to see what it writes to.

Nothing of the plugin is run. Each module is walked once, then each function, and calls into the
plugin's own helpers are followed with their arguments bound. All releases are traced in the same
pass: see `worlds`.
"""
