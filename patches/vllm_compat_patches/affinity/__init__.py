"""Binding each worker to the CPUs near its NPU."""
