"""The `cuda` engine: RSA signatures in batches, on an NVIDIA GPU.

_provider, _rsa    the engine and its keys
_pipeline          what is copied and which kernels run for one batch
_layout, kernels/  the structures that the device reads, and the arithmetic
_compiler, _cache  NVRTC, and its results on disk
_driver            the CUDA driver's devices and streams
_availability      whether CUDA can be used in this process
"""

from ._provider import CudaProvider

__all__ = ["CudaProvider"]
