"""Saving, copying, restoring, adapters: what must work as it did."""

import copy
import io
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch_support import (
    GATED,
    LINEAR,
    assert_same_model,
    logits,
    tiny_model,
    tokens,
    traced,
)

from halftile._integrations.torch import options
from halftile.torch import accelerate, report, restore


@pytest.fixture(params=[False, True], ids=["in place", "packed"])
def model(request):
    """Accelerated, and already called."""
    model = accelerate(tiny_model(), pack=request.param)
    logits(model)
    return model


def test_the_model_looks_the_same_and_restore_leaves_no_trace():
    def outline():
        modules = [(id(m), isinstance(m, nn.Linear)) for m in model.modules()]
        return repr(model), modules, list(map(id, model.parameters())), list(model.state_dict())

    def insides():
        return [(type(m), set(vars(m))) for m in model.modules()]

    model = tiny_model()
    expected, before, inside = logits(model), outline(), insides()
    assert accelerate(accelerate(model)) is model
    logits(model)
    assert outline() == before
    assert restore(restore(model)) is model
    assert (outline(), insides()) == (before, inside)
    assert torch.equal(logits(model), expected)


def test_save_pretrained_writes_the_same_files(model, tmp_path):
    model.save_pretrained(tmp_path / "ours")
    tiny_model().save_pretrained(tmp_path / "plain")
    ours, plain = ({f.name: f.read_bytes() for f in d.iterdir()} for d in tmp_path.iterdir())
    assert ours == plain


def test_a_tied_head_follows_the_embeddings(model):
    plain = tiny_model()
    for each in (model, plain):
        with torch.no_grad():
            each.get_input_embeddings().weight[150, 7] += 3
    assert_same_model(logits(model), logits(plain))
    for each in (model, plain):
        torch.manual_seed(2)
        each.resize_token_embeddings(310, mean_resizing=False)
    assert_same_model(logits(model), logits(plain))


def test_load_state_dict_and_to(model):
    other = tiny_model(initializer_range=0.05)
    model.load_state_dict(other.state_dict())
    assert_same_model(logits(model), logits(other))
    assert logits(model.to(torch.bfloat16)).dtype == torch.bfloat16
    assert {layer.dtype for layer in report(model)} == {torch.bfloat16}


def through_torch_save(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save]
)
def test_copies_are_accelerated_and_independent(clone):
    model = accelerate(tiny_model(), dtype=torch.bfloat16)
    expected = logits(model)
    twin = clone(model)
    assert report(twin) == report(model)
    assert torch.equal(logits(twin), expected)
    twin.lm_head.weight.data.zero_()
    assert not logits(twin).any()
    restore(twin)
    assert torch.equal(logits(model), expected)


def test_pickles_hold_the_options_and_no_packed_weights(model):
    assert report(pickle.loads(pickle.dumps(model))) == report(model)
    assert len(pickle.dumps(model)) < len(pickle.dumps(tiny_model())) + 2000


@pytest.mark.parametrize(
    ("version", "message"), [(2, "upgrade halftile"), (0, "is damaged: it has no format version")]
)
def test_a_newer_or_damaged_format_is_refused(version, message, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(options, "FORMAT_VERSION", version)
        saved = pickle.dumps(accelerate(nn.Linear(2, 2)))
    with pytest.raises(ValueError, match=message):
        pickle.loads(saved)


def test_hooks_from_before_and_after_all_run():
    layer, seen = nn.Linear(4, 4), []
    layer.register_forward_pre_hook(lambda module, args: seen.append("before"))
    accelerate(layer).register_forward_hook(lambda module, args, y: seen.append("after"))
    assert traced(layer, torch.ones(4))[1][-1] == LINEAR
    restore(layer)(torch.ones(4))
    assert seen == ["before", "after"] * 2


def with_lora(model):
    import peft  # here, since it takes seconds, and some lanes only collect this file

    torch.manual_seed(3)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize("accelerated_first", [True, False])
def test_lora_adapters_through_merging_and_unmerging(model, accelerated_first):
    base, adapted = logits(tiny_model()), logits(with_lora(tiny_model()))
    assert (adapted - base).abs().max() > 0.1
    ours = with_lora(model) if accelerated_first else accelerate(with_lora(tiny_model()))
    assert_same_model(logits(ours), adapted)
    ours.merge_adapter()
    assert_same_model(logits(ours), adapted)
    ours.unmerge_adapter()
    with ours.disable_adapter():
        assert_same_model(logits(ours), base)
    result, calls = traced(logits, ours.merge_and_unload())
    assert_same_model(result, adapted)
    assert calls.count(GATED) == 2


@pytest.mark.filterwarnings("ignore:halftile")
def test_lora_trains_on_an_accelerated_model(model):
    ours, plain = with_lora(model), with_lora(tiny_model())
    for each in (ours, plain):
        each(tokens(), labels=tokens()).loss.backward()
    for a, b in zip(ours.parameters(), plain.parameters(), strict=True):
        if b.requires_grad:
            assert_same_model(a.grad, b.grad)


def test_t5_which_reads_its_layers_weights():
    config = transformers.T5Config(
        vocab_size=300, d_model=32, d_kv=8, d_ff=48, num_layers=1, feed_forward_proj="gated-gelu"
    )
    plain = transformers.T5ForConditionalGeneration(config).eval()
    ours = accelerate(copy.deepcopy(plain))
    (result, calls), (expected, _) = (
        traced(lambda m: m(tokens(), decoder_input_ids=tokens(4)).logits, m) for m in (ours, plain)
    )
    assert calls.count(LINEAR) == len(report(ours))
    assert_same_model(result, expected)


def test_a_class_that_another_library_puts_on_top_is_kept():
    layer = accelerate(nn.Linear(4, 4))
    layer.__class__ = wrapper = type("Sharded", (type(layer),), {})
    for each in (accelerate(layer), copy.deepcopy(layer)):
        assert type(each) is wrapper
        assert traced(each, torch.ones(4))[1][-1] == LINEAR
        assert traced(restore(each), torch.ones(4))[1] == []
