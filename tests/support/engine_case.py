"""What the engine tests generate, and how they read a process's status."""

# Ragged, and the last crosses a block of the KV cache while it is being continued.
PROMPTS = [[1, 2, 3, 4, 5] * 3, [200, 17], list(range(120))]
MAX_TOKENS = 24


def states(process):
    return {patch["id"]: patch["state"] for patch in process["patches"]}
