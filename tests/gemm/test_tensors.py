"""PyTorch's tensors, and those of other libraries through DLPack."""

import numpy as np
import pytest
import reference
from calls import traced
from reference import assert_close, assert_exact
from samples import BF16, F32, Foreign, each_dtype, integers, normal

import halftile as ht
from halftile.arrays import as_array

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def tensor(array):
    return torch.from_numpy(array.astype(np.float64)).to(getattr(torch, array.dtype.name))


def array(value):
    return value.double().numpy().astype(str(value.dtype).removeprefix("torch."))


@pytest.mark.parametrize("dtype", [F32, BF16, np.dtype("f8"), np.dtype("f2")], ids=str)
def test_tensors_in_give_tensors_out(dtype):
    x, w, bias = integers((2, 3, 9), dtype), integers((5, 9), dtype, 1), integers(5, dtype, 2)
    tx, tw, tbias = map(tensor, (x, w, bias))
    for (result, call), expected in [
        (traced(ht.matmul, tx, tw.T), reference.linear(x, w)),
        (traced(ht.matmul, x, tw.T), reference.linear(x, w)),
        (traced(ht.matmul, tx[0, 0], tw[0]), reference.matmul(x[0, 0], w[0])),
        (traced(ht.linear, tx, tw, tbias), reference.linear(x, w, bias)),
        (traced(ht.linear, tx[:0], tw), reference.linear(x[:0], w)),
        (
            traced(ht.gated_linear, tx, tw, w, activation="relu"),
            reference.gated_linear(x, w, w, activation="relu"),
        ),
    ]:
        assert result.dtype == tx.dtype
        assert (call.backend != "numpy") == (dtype in (F32, BF16))
        assert_exact(array(result), expected)


def test_a_layers_result_is_of_the_kind_of_x():
    x, w = np.ones(3, F32), torch.ones(2, 3)
    assert isinstance(ht.linear(x, w), np.ndarray)
    assert isinstance(ht.linear(tensor(x), ht.pack(w)), torch.Tensor)


def test_torch_dtypes_and_to_bfloat16():
    x = tensor(normal((3, 5)))
    assert torch.equal(ht.to_bfloat16(x), x.bfloat16())
    assert ht.matmul(x, x.T, out_dtype=torch.bfloat16).dtype == torch.bfloat16
    assert ht.pack(x, dtype=torch.bfloat16).dtype == BF16


@pytest.mark.parametrize(
    ("activation", "theirs"),
    [
        ("relu", functional.relu),
        ("gelu", functional.gelu),
        ("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh")),
        ("silu", functional.silu),
    ],
)
def test_activations_are_those_of_torch(activation, theirs):
    x = torch.linspace(-8, 8, 321)[:, None]
    result = ht.linear(x, torch.ones(1, 1), activation=activation)
    torch.testing.assert_close(result.double(), theirs(x.double()), rtol=2e-6, atol=1e-7)


@each_dtype
def test_parameters_are_read_and_no_gradient_flows(dtype):
    x, w, bias = normal((3, 9), dtype), normal((5, 9), dtype, 1), normal(5, dtype, 2)
    result = ht.linear(*(torch.nn.Parameter(tensor(a)) for a in (x, w, bias)))
    assert not result.requires_grad
    assert_close(array(result), reference.linear(x, w, bias))


@each_dtype
def test_a_lazily_negated_tensor(dtype):
    x = integers((3, 3), dtype)
    assert_exact(array(ht.matmul(tensor(x)._neg_view(), x)), reference.matmul(-x, x))


@each_dtype
@pytest.mark.parametrize("wrap", [lambda t: t, Foreign], ids=["torch", "dlpack"])
def test_views_are_read_in_place(dtype, wrap):
    whole = tensor(integers((8, 12), dtype))
    for view in (whole, whole.T, whole[1::2, 3::3], whole[2].expand(4, 12)):
        assert as_array(wrap(view), "test", "x").ctypes.data == view.data_ptr()
        result = ht.linear(array(view), wrap(view))
        assert_exact(result, reference.linear(array(view), array(view)))


@each_dtype
def test_dlpack_gives_numpy_arrays(dtype):
    x = integers((3, 3), dtype)
    result = ht.linear(Foreign(tensor(x)), ht.pack(Foreign(tensor(x))), Foreign(tensor(x[0])))
    assert (type(result), result.dtype) == (np.ndarray, dtype)
    assert_exact(result, reference.linear(x, x, x[0]))


@each_dtype
@pytest.mark.parametrize("wrap", [lambda t: t, Foreign], ids=["torch", "dlpack"])
def test_out_may_be_a_tensor(dtype, wrap):
    if wrap is Foreign and not np.from_dlpack(torch.ones(1)).flags.writeable:
        pytest.skip("this NumPy or PyTorch makes DLPack's views read-only")
    x = integers((4, 4), dtype)
    for target in (tensor(x), tensor(x.T.copy()).T):
        out = wrap(target)
        assert ht.matmul(out, x, out=out) is out
        assert_exact(array(target), reference.matmul(x, x))


def test_autograd_notices_a_write_to_out():
    weight, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (weight * saved).sum()
    ht.matmul(weight, weight, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode():
        x, out = torch.ones(2, 2), torch.empty(2, 2)
        assert (ht.matmul(x, x, out=out) == 2).all()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda t: t.to("meta"), ValueError, r"w is on meta.*w\.cpu\(\)"),
        (lambda t: t.to_sparse(), TypeError, r"w has layout.*w\.to_dense\(\)"),
        (lambda t: t.to(torch.float8_e4m3fn), TypeError, r"w is torch.float8.*w\.float\(\)"),
        (lambda t: torch.nested.nested_tensor([t]), TypeError, "w is a nested tensor"),
        (lambda t: Foreign(t.to_sparse()), TypeError, "w cannot be read through DLPack"),
    ],
)
def test_tensors_that_cannot_be_read(dtype, change, error, message):
    x = torch.ones(2, 2, dtype=dtype)
    with pytest.raises(error, match=message):
        ht.linear(x, change(x))


def test_out_that_cannot_be_written():
    x = torch.ones(2, 2)
    with pytest.raises(ValueError, match="out requires grad"):
        ht.matmul(x, x, out=torch.ones(2, 2, requires_grad=True))
    with pytest.raises(ValueError, match="out is broadcast"):
        ht.matmul(x, x, out=torch.ones(2).expand(2, 2))
