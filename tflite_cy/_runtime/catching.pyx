"""Catches the C++ exceptions that some plugins, such as Arm NN, report failure with.

This is the only C++ in the package. It is left out of a build that has no C++ compiler.
"""

cdef extern from "_runtime/catching.h":
    void tfcy_catching()


def catcher_address():
    return <size_t><void *>tfcy_catching
