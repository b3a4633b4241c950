"""The kernel student: the infinitely wide limit of a network, on warped inputs."""

from fisher_design.students.kernel.student import KernelStudent

__all__ = ["KernelStudent"]
