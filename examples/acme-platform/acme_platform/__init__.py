"""A vLLM platform for a PyTorch device with no Triton. Put your device's names here."""

DEVICE = "cpu"
COLLECTIVES = "gloo"


def register() -> str:
    return "acme_platform.platform.AcmePlatform"
