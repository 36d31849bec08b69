"""Tensor code that the rejection samplers and the portable kernels share."""
