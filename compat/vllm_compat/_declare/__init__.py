"""What a pack author writes. Nothing here imports vLLM or torch."""
