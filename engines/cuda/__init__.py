"""The `cuda` engine: RSA signatures in batches, on an NVIDIA GPU.

_provider, _key    what the framework calls
_gather            joins concurrent calls into batches, and gives each batch a lane
_pipeline          one batch: what is copied where, and which kernels run
_layout, kernels/  the structures that the device reads, and the arithmetic
_compiler, _cache  NVRTC, and its results on disk
_driver, _probe    the CUDA driver, and whether there is one
_fork              why a forked child cannot use it
"""

from ._provider import CudaProvider

__all__ = ["CudaProvider"]
