"""Answer a question from a folder of documents: split, embed, search, rerank and generate.

pip install 'halftile[models]'
python examples/question_answering.py docs "Which file formats can the commands read?"
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import halftile as ht
from halftile.models import Embedder, LanguageModel, Reranker

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

CHUNK_TOKENS, OVERLAP = 160, 32
CANDIDATES, SOURCES = 30, 3


def split(text: str, embedder: Embedder) -> Iterator[str]:
    """Cut a text into overlapping chunks that the embedder reads whole."""
    offsets = embedder.tokenizer.encode(text, add_special_tokens=False).offsets
    for first in range(0, max(len(offsets) - OVERLAP, 1), CHUNK_TOKENS - OVERLAP):
        if window := offsets[first : first + CHUNK_TOKENS]:
            yield text[window[0][0] : window[-1][1]]


def main(folder: str, question: str) -> None:
    embedder = Embedder.load(EMBEDDER)
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix in (".md", ".txt"))
    chunks = [(path, chunk) for path in paths for chunk in split(path.read_text("utf-8"), embedder)]
    if not chunks:
        sys.exit(f"{folder} has no text in any .md or .txt file")
    index = ht.Index(embedder.encode([chunk for _, chunk in chunks]), metric="cosine")

    # The search is cheap and rough. The reranker reads each candidate beside the question.
    _, (rows,) = index.search(embedder.encode(question), k=min(CANDIDATES, len(chunks)))
    candidates = [chunks[row] for row in rows]
    ranking = Reranker.load(RERANKER).rank(question, [c for _, c in candidates], top_k=SOURCES)
    sources = [candidates[i] for i in ranking.indices]

    context = "\n\n".join(chunk for _, chunk in sources)
    chat = [
        {"role": "system", "content": "Answer briefly, from the passages alone."},
        {"role": "user", "content": f"Passages:\n\n{context}\n\nQuestion: {question}"},
    ]
    for piece in LanguageModel.load(LANGUAGE_MODEL).stream(chat, max_new_tokens=128):
        print(piece, end="", flush=True)
    print("\n\nSources:", ", ".join(dict.fromkeys(str(path) for path, _ in sources)))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
