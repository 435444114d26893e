"""Real CLIP and SigLIP models in `transformers` format, tiny and with seeded random weights."""

import io
import string

import sentencepiece
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

LIMIT = 16  # tokens


def write_tiny_model(folder, family, *, seed=0, processor=None, **saving):
    """Save the model and its processor in `folder`, and return its spec."""
    folder.mkdir(parents=True, exist_ok=True)
    tower = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2}
    vision = tower | {"image_size": 32, "patch_size": 8}
    if family == "clip":
        letters = sorted(ByteLevel.alphabet())
        tokens = [*letters, *(f"{letter}</w>" for letter in letters)]
        tokens += ["<|startoftext|>", "<|endoftext|>"]
        tokenizer = transformers.CLIPTokenizer({token: at for at, token in enumerate(tokens)}, [])
        images = transformers.CLIPImageProcessorPil(**processor or {"size": 32, "crop_size": 32})
        kinds = transformers.CLIPConfig, transformers.CLIPModel, transformers.CLIPProcessor
    else:
        pieces = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(string.ascii_lowercase + string.digits),
            model_writer=pieces,
            model_type="char",
            minloglevel=2,
        )
        (folder / "spiece.model").write_bytes(pieces.getvalue())
        tokenizer = transformers.SiglipTokenizer(
            str(folder / "spiece.model"), model_input_names=["input_ids"]
        )
        square = {"size": {"height": 32, "width": 32}}
        images = transformers.SiglipImageProcessorPil(**processor or square)
        kinds = transformers.SiglipConfig, transformers.SiglipModel, transformers.SiglipProcessor
    text = tower | {"vocab_size": len(tokenizer), "max_position_embeddings": LIMIT}
    text |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = kinds[1](kinds[0](text_config=text, vision_config=vision))
        for parameter in model.parameters():  # Biases start at 0 and gains at 1, which hide faults.
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving)
    kinds[2](images, tokenizer).save_pretrained(folder)
    return f"hf:{folder}"


@torch.no_grad()
def plain_transformers(name, images, phrases):
    """The unit vectors that `transformers` itself gives the images and the phrases."""
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    limit = model.config.text_config.max_position_embeddings
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        phrases, padding="max_length", truncation=True, max_length=limit, return_tensors="pt"
    )
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    output = model(**tokens, **processor(images, return_tensors="pt"))
    return output.image_embeds.numpy(), output.text_embeds.numpy()
