"""An error names the function, the argument and the remedy."""

import numpy as np
import pytest
from products import each_product
from samples import F32

import halftile as ht


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


X, W = ones(2, 3), ones(4, 3)


class Sparse:
    def toarray(self):
        return X


VALUE_ERRORS = {
    r"matmul: a is a scalar; multiply by it with \*": lambda: ht.matmul(2.0, X),
    r"matmul: b is a scalar": lambda: ht.matmul(X, ones()),
    r"matmul: a has shape \(2, 3\) and b has shape \(4, 3\).*b\.mT": lambda: ht.matmul(X, W),
    r"b must have 3 rows, one for each column of a$": lambda: ht.matmul(X, ones(5)),
    r"batch axes of a, \(2,\), and of b, \(5,\)": lambda: ht.matmul(ones(2, 1, 3), ones(5, 3, 1)),
    r"matmul: a is not a rectangular array": lambda: ht.matmul([[1], [2, 3]], X),
    r"a has masked values.*a\.filled\(\)": lambda: ht.matmul(np.ma.masked_equal(X, 1), W.T),
    r"linear: x is a scalar": lambda: ht.linear(ones(), W),
    r"x has 3 columns but w has shape \(3, 4\).*Pass w\.T\?": lambda: ht.linear(X, W.T),
    r"w has shape \(3, 4\); w must be \(out_features, 3\)": lambda: ht.linear(X, ht.pack(W.T)),
    r"w has shape \(3,\); w must be \(out_features, 3\)$": lambda: ht.linear(X, ones(3)),
    r"w has shape \(1, 4, 3\)": lambda: ht.linear(X, ones(1, 4, 3)),
    r"bias has shape \(3,\); it must be \(4,\)": lambda: ht.linear(X, W, ones(3)),
    r"bias has shape \(\); it must be \(4,\)": lambda: ht.linear(X.astype(float), W, 1.0),
    r"activation must be one of.*'gelu_tanh'.*'tanh'": lambda: ht.linear(X, W, activation="tanh"),
    r"gated_linear: activation must be": lambda: ht.gated_linear(X, W, W, activation=["relu"]),
    r"w_gate has shape \(3, 4\)": lambda: ht.gated_linear(X, W.T, W, activation=None),
    r"w_up has shape \(2, 3\); they must be equal": lambda: ht.gated_linear(
        X, W, X, activation=None
    ),
    r"pack: weight has shape \(3,\); it must be 2-D": lambda: ht.pack(ones(3)),
}

TYPE_ERRORS = {
    r"matmul: a must be an array of numbers, got NoneType": lambda: ht.matmul(None, X),
    r"b must be an array of numbers, got dtype object": lambda: ht.matmul(X, W.T.astype(object)),
    r"linear: w must be an array of numbers, got dtype <U": lambda: ht.linear(X, W.astype(str)),
    r"for packed weights use linear": lambda: ht.matmul(X, ht.pack(W)),
    r"x is sparse; pass x\.toarray\(\)": lambda: ht.linear(Sparse(), W),
    r"x must be an array of numbers, got PackedWeight": lambda: ht.linear(ht.pack(W), X),
    r"bias is complex64; it must be real": lambda: ht.linear(X, W, ones(4, dtype="c8")),
    r"scale must be one real number, got None": lambda: ht.linear(X, W, scale=None),
    r"scale must be one real number, got \[1, 2\]": lambda: ht.linear(X, W, scale=[1, 2]),
    r"scale must be one real number, got 1j": lambda: ht.linear(X, W, scale=1j),
    r"activations take real numbers": lambda: ht.linear(X * 1j, W, activation="relu"),
    r"w_up is None; .* use linear": lambda: ht.gated_linear(X, W, None, activation=None),
    r"pack: weight is float64.*pass dtype=np\.float32": lambda: ht.pack(W.astype(float)),
    r"pack: dtype is int8": lambda: ht.pack(W, dtype=np.int8),
    r"pack: weight is complex64; it must be real": lambda: ht.pack(W * 1j, dtype=F32),
    r"made by halftile\.pack": lambda: ht.PackedWeight(W),
    r"to_bfloat16: x is complex64": lambda: ht.to_bfloat16(X * 1j),
}


@pytest.mark.parametrize("message", VALUE_ERRORS)
def test_wrong_values(message):
    with pytest.raises(ValueError, match=message):
        VALUE_ERRORS[message]()


@pytest.mark.parametrize("message", TYPE_ERRORS)
def test_wrong_types(message):
    with pytest.raises(TypeError, match=message):
        TYPE_ERRORS[message]()


@each_product
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out": ones(4, 2)}, ValueError, r"out has shape \(4, 2\).*\(2, 4\)"),
        ({"out": ones(1, 2, 4)}, ValueError, r"out has shape \(1, 2, 4\)"),
        ({"out": np.broadcast_to(ones(2, 4), (2, 4))}, ValueError, "out is read-only"),
        ({"out": [[0] * 4] * 2}, TypeError, "out must be an array or a tensor, got list"),
        ({"out": ones(2, 4, dtype="i4")}, TypeError, "the result is float32, which int32 cannot"),
        ({"out": ones(2, 4), "out_dtype": "f8"}, TypeError, "out is float32 but out_dtype is"),
        ({"out_dtype": object}, TypeError, "the result is float32, which object cannot"),
        ({"out_dtype": "bf16"}, TypeError, r"out_dtype must be a dtype such as.*'bf16'"),
        ({"out_dtype": "f4,,"}, TypeError, "out_dtype must be a dtype"),
    ],
)
def test_wrong_results(product, options, error, message):
    with pytest.raises(error, match=f"^{product.op}: {message}"):
        product(X, W, **options)


def test_a_refused_call_leaves_out_alone():
    out = ones(2, 4)
    with pytest.raises(ValueError, match="activation"):
        ht.linear(X, W, activation="tanh", out=out)
    assert (out == 1).all()
