"""The kernel sets: for each instruction set, its C headers and the layouts that they read."""

from edgellm.targets.boards import Cpu
from edgellm.targets.kernels.cortex_m import CORTEX_M_SETS
from edgellm.targets.kernels.kernel_set import PORTABLE, KernelSet
from edgellm.targets.kernels.linux import LINUX_SETS, host_features, usable_sets

KERNEL_SETS = {kernels.name: kernels for kernels in (PORTABLE, *CORTEX_M_SETS, *LINUX_SETS)}


def kernels_for(cpu: Cpu, portable: bool = False) -> KernelSet:
    if cpu.kernels == "host" and not portable:
        return usable_sets(host_features())[0]
    return PORTABLE if portable else KERNEL_SETS[cpu.kernels]
