"""Reads memory counters: the kernel's, the allocators' and the machine's."""
