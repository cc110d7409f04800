"""Selection of the fastest device and dtype, and process-wide memory settings."""

import ctypes
import os
import platform

import torch

# Parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MALLOC_THRESHOLD_BYTES = 2**30
_KERNEL_CACHE_SIZE = 192


def get_default_device() -> torch.device:
    """Return the available accelerator, or else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def get_default_dtype(device: torch.device) -> torch.dtype:
    """Return bf16 if `device` supports it natively, and otherwise fp32: emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        supports_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        supports_bf16 = device.type == "cpu" and any(
            torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16")
        )
    return torch.bfloat16 if supports_bf16 else torch.float32


def raise_malloc_thresholds() -> None:
    """Stop glibc from unmapping each freed large tensor, which causes page faults in the next step.

    This affects the whole process, so the command line calls it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _MALLOC_THRESHOLD_BYTES)


def trim_heap() -> None:
    """Release the free pages of a heap that tensors of varying sizes have fragmented."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def limit_kernel_caches() -> None:
    """Shrink the kernel caches of torch and oneDNN, whose default of 1,024 shapes grows to half a gigabyte.

    Both libraries read these environment variables at their first matrix multiplication.
    """
    for variable_name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(variable_name, str(_KERNEL_CACHE_SIZE))


def has_int8_kernels() -> bool:
    """Return whether this processor has x86 vector instructions with which torch's int8 products beat fp32."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
