"""Stand-ins for another library's arrays, and a DLPack consumer that is as careless as PyTorch."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

_name_of = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def tensor_in(capsule):
    """The struct in a capsule of either version. It is valid while the capsule lives."""
    name = _name_of(capsule)
    offset = 32 if name == b"dltensor_versioned" else 0
    return DLTensor.from_address(_pointer_in(capsule, name) + offset)


class Exporter:
    """Offers DLPack and nothing else. `fields` overwrite those of its capsules' tensors."""

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        for name, value in self.fields.items():
            setattr(tensor_in(capsule), name, value)
        return capsule

    def __dlpack_device__(self):
        return 1, 0


class OldExporter(Exporter):
    """From before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__()
