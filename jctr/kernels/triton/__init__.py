"""The kernels themselves. Only `launch` imports these modules, since they need Triton."""
