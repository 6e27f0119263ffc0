"""Semantic search with all-MiniLM-L6-v2 in integers only.

    pip install huggingface_hub tokenizers
    python examples/sentence_embeddings.py [MODEL.intone]

The first run downloads the model (90 MB) and quantizes it. Later runs reuse the file. Copy that file to any
other machine, and this prints the same digest there.
"""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import intone

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256

CALIBRATION = """\
Thanks!
Where is the nearest pharmacy?
The train to Lyon leaves from platform 4 at 7:45.
Whisk the eggs with sugar until pale, then fold in the flour.
Our quarterly revenue fell by 3.2%, mostly because of weaker sales in Asia.
I can't log in, and the reset link says that it has expired.
Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.
She hadn't spoken to her brother since the wedding.
best budget laptop for students
The court ruled that the contract was void, as neither party had signed it.
Heavy snow is expected in the mountains on Tuesday night.
What a dull film: two hours long, and not one surprise.
The goalkeeper saved two penalties in the final.
Take one tablet twice a day, after meals, and see a doctor if the fever lasts.
TypeError: 'NoneType' object is not subscriptable
The Roman Empire reached its greatest extent under Trajan, in 117 AD.
Could you move our meeting to Friday afternoon?
A grey heron stood motionless in the shallows.
Voters will choose a new parliament next spring.
The second movement opens with a slow melody for solo cello.
Is it safe to swim here?
Tighten the four bolts before you attach the wheel.
Every prime greater than two is odd.
The hotel was spotless and the staff were lovely, although our room faced a noisy street.
""".splitlines()

DOCUMENTS = [
    "Integer arithmetic gives the same result on every processor.",
    "Sourdough needs a lively starter and a long, cool rise.",
    "The cat slept on the windowsill all afternoon.",
    "Interest rates rose for the third time this year.",
    "Jupiter has dozens of moons, four of them large.",
    "Stretch gently after a run to keep your calves from aching.",
]
QUERIES = ["How do I bake bread?", "reproducible computation", "What orbits the largest planet?"]


def tokenize(tokenizer: Tokenizer, texts: Sequence[str]) -> dict[str, NDArray[np.int64]]:
    """A batch, padded to its longest text."""
    encoded = tokenizer.encode_batch(list(texts))
    return {
        "input_ids": np.array([text.ids for text in encoded], np.int64),
        "attention_mask": np.array([text.attention_mask for text in encoded], np.int64),
        "token_type_ids": np.array([text.type_ids for text in encoded], np.int64),
    }


def quantize(tokenizer: Tokenizer) -> intone.Model:
    paragraphs = [" ".join(CALIBRATION[start::step]) for step in (2, 6) for start in range(step)]
    return intone.quantize(
        hf_hub_download(REPOSITORY, "onnx/model.onnx"),
        (tokenize(tokenizer, [text]) for text in CALIBRATION + paragraphs),
        shapes={"input_ids": ("batch", f"tokens<={MOST_TOKENS}")},
        pooling="mean",
        normalize=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Semantic search in integers only.")
    parser.add_argument("model", nargs="?", type=Path, default=Path("all-MiniLM-L6-v2.intone"))
    path = parser.parse_args().model

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.enable_padding()
    if not path.exists():
        print(f"Quantizing {REPOSITORY} into {path}")
        quantize(tokenizer).save(path)
    model = intone.load(path)

    batch = tokenize(tokenizer, DOCUMENTS + QUERIES)
    codes = intone.Session(model).run_integer(model.encode(batch))
    vectors = model.decode(codes)["sentence_embedding"]
    documents, queries = np.split(vectors, [len(DOCUMENTS)])
    for query, cosines in zip(QUERIES, queries @ documents.T, strict=True):
        print(f"{query}\n  {cosines.max():.3f}  {DOCUMENTS[cosines.argmax()]}")

    digest = hashlib.sha256(codes["sentence_embedding"].astype("<i8").tobytes())
    print(f"SHA-256 of the embeddings' codes: {digest.hexdigest()}")


if __name__ == "__main__":
    main()
