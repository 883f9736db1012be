"""Errors from the core come out with advice that fits the official API."""

import pytest
from support import toy_models as toy

from tflite_cy import compat


def test_a_rank_that_xnnpack_refuses_names_the_resolver_that_takes_it():
    data = toy.add()
    with pytest.raises(
        RuntimeError, match=r"limit is 6\. .*WITHOUT_DEFAULT_DELEGATES\.$"
    ) as caught:
        compat.Interpreter(model_content=data).resize_tensor_input(0, [1] * 7)
    assert "xnnpack=" not in str(caught.value)

    resolver = compat.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    net = compat.Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    net.resize_tensor_input(0, [1] * 7)
    assert net.get_input_details()[0]["shape"].tolist() == [1] * 7


def test_a_refused_shape_stays_requested_so_the_error_promises_nothing_else():
    net = compat.Interpreter(
        model_content=toy.add(),
        experimental_op_resolver_type=compat.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    net.resize_tensor_input(0, [5, 7])
    with pytest.raises(
        RuntimeError, match=r"^the model cannot take shape \(5, 7\) for input 'a': "
    ):
        net.allocate_tensors()
    assert net.get_input_details()[0]["shape"].tolist() == [5, 7]
