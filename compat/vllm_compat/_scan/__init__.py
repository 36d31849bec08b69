"""Find the monkey patches of a plugin from its source, and judge them on vLLM releases."""
