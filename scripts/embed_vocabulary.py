"""Write the vectors of the built-in vocabulary that ship with the package.

python -m scripts.embed_vocabulary siglip2
"""

from __future__ import annotations

import typer

from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.vocabulary import vectors_file, vocabulary, write_vectors


def main(spec: str) -> None:
    encoder = load_encoder(spec, "cpu")
    fingerprint = str(encoder.id.fingerprint)
    vectors_file(fingerprint).unlink(missing_ok=True)  # Or its rounded rows would be rounded again.
    texts = encoder.as_tokenized(vocabulary())
    print(write_vectors(fingerprint, texts, encoder.encode_texts(texts)))


if __name__ == "__main__":
    typer.run(main)
