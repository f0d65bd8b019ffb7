"""Under a mixed load on a full cache, each answer has the bits that it has alone."""

import random
from concurrent.futures import ThreadPoolExecutor

from servers import serving, until, user

from halftile.models import LanguageModel

BUDGET = 500_000  # bytes: one context's worth, or two in BF16


def random_request(seed):
    rng = random.Random(seed)
    text = rng.choice("ab") * rng.choice([1, 200, 300]) + "c" * rng.randrange(9)
    fields = {"max_tokens": rng.randrange(1, 30), "seed": seed, "temperature": rng.choice([0, 1])}
    return rng.choice(
        [
            ("completions", {"prompt": text, "logprobs": 2, "echo": seed % 4 == 0, **fields}),
            ("chat/completions", {"messages": user(text), "logprobs": True, "n": 2, **fields}),
            ("completions", {"prompt": text, "regex": "[a-f]+", **fields}),
            ("completions", {"prompt": text * 800, **fields}),
            ("embeddings", {"input": text[-20:]}),
            ("rerank", {"query": text[-9:], "documents": ["a", "b c"]}),
        ]
    )


def test_answers_do_not_depend_on_the_load(folder, client, embedder, reranker):
    def ask(client, seed):
        path, body = random_request(seed)
        reply = client.post(path, **body)
        return reply.status, [reply.json.get(key) for key in ("choices", "data", "results")]

    def leave_and_ask(seed):
        leaving = busy.begin("completions", prompt=f"{seed}" * 90, max_tokens=300, stream=True)
        leaving.getresponse().read(seed % 3 * 200)
        leaving.close()
        return ask(busy, seed)

    model = LanguageModel.load(folder, kv_cache=BUDGET)
    with serving({"lm": model, "e": embedder, "r": reranker}) as busy:
        with ThreadPoolExecutor(12) as pool:
            together = list(pool.map(leave_and_ask, range(60)))
        until(lambda: sum(map(busy.metric, ("queue", "running", "waiting"))) == 0)
        assert 0 < busy.metric("kv_bytes") <= BUDGET
    assert {status for status, _ in together} == {200, 400}
    assert together == [ask(client, seed) for seed in range(60)]
