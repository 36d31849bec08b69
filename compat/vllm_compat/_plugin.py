"""vLLM's entry points.

vLLM logs an error in a plugin's import and goes on unpatched, but lets an error in the call
propagate. So this module imports nothing, and all the work happens in the calls.
"""


def load() -> None:
    """General plugin: runs in the API server, the engine core and every worker."""
    from vllm_compat._runtime.session import plugins_loading

    plugins_loading()


def load_early() -> None:
    """Platform plugin that offers no platform. It runs before any torch op is registered.

    vLLM swallows what a platform plugin raises, and a Ray worker does not have its settings yet.
    So a failure is only logged here, and `load` raises it if it still stands.
    """
    from vllm_compat._runtime.session import start

    start(raises=False)
