"""Ctrl-C reaches a model that is at work, and leaves it usable."""

from language_models import random_tokens, write_model
from processes import ctrl_c, run_isolated

from halftile.models import LanguageModel


def interrupt_then_answer(folder):
    model, prompt = LanguageModel.load(folder), random_tokens(300)
    expected = model.generate(prompt, max_new_tokens=50)
    endless = {"min_new_tokens": 10**6, "max_new_tokens": 10**6}
    for after, work in ((0.2, prompt * 3000), (0.05, prompt), (0.13, prompt[:100])):
        with ctrl_c(after):
            model.generate(work, **endless)
        assert model.generate(prompt, max_new_tokens=50) == expected


def test_ctrl_c_leaves_the_model_usable(tmp_path):
    run_isolated(interrupt_then_answer, str(write_model(tmp_path, max_position_embeddings=10**6)))
