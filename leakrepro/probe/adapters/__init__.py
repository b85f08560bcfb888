"""All that the probe knows of torch, OneFlow and their launchers."""
