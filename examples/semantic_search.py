"""Embed sentences with MiniLM, index them, and search by meaning.

pip install 'halftile[models]'
python examples/semantic_search.py "What should I cook tonight?"
"""

import sys

import halftile as ht
from halftile.models import Embedder

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

SENTENCES = [
    "Simmer the tomatoes with garlic and basil, then toss in the pasta.",
    "The central bank raised interest rates by half a point.",
    "A cold front will bring heavy rain and strong winds tomorrow.",
    "The striker scored twice in the last ten minutes of the final.",
    "Puppies need short walks and a great deal of sleep.",
    "The telescope found water vapour around a distant planet.",
    "Restart the router if the connection keeps dropping.",
    "The night train to Vienna leaves from platform four.",
]
QUESTIONS = [
    "Will I need an umbrella?",
    "My internet is not working",
    "Who won the football match?",
]


def main(questions: list[str]) -> None:
    embedder = Embedder.load(MODEL)
    index = ht.Index(embedder.encode(SENTENCES), metric="cosine")
    distances, indices = index.search(embedder.encode(questions), k=2)
    for question, row_distances, rows in zip(questions, distances, indices, strict=True):
        print(question)
        for distance, row in zip(row_distances, rows, strict=True):
            print(f"  {distance:.2f}  {SENTENCES[row]}")


if __name__ == "__main__":
    main(sys.argv[1:] or QUESTIONS)
