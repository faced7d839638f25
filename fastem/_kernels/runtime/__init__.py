"""How kernels are compiled, cached, joined together and spread over threads."""
