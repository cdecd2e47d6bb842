# The CUDA plugin.
