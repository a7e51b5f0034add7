"""Tiny tokenizers with the pipelines that the real families use."""

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

# Merges that span spaces, newlines and digits make a wrong split give different ids.
BYTE_PIECES = (
    "Ġt he Ġthe in er re ou You Ġa Ġare st an is Ġis us user sy syst em system "
    "Ġs ĊĊ ĠĠ ĠĊ .Ċ 12 123 1234 Ã© Wh"
).split()
LETTERS = "▁aehinorstuyWY"
WORD_PIECES = "▁t he ▁the in er re ou You ▁You ▁a ▁are st an is ▁is Wh ▁Wh ▁s ▁▁".split()


def merges_for(pieces: list[str], alphabet: list[str]) -> list[tuple[str, str]]:
    """Builds each piece from two earlier ones."""
    known = set(alphabet)
    merges = []
    for piece in pieces:
        splits = ((piece[:at], piece[at:]) for at in range(1, len(piece)))
        merges.append(next(pair for pair in splits if known.issuperset(pair)))
        known.add(piece)
    return merges


def numbered(pieces: list[str]) -> dict[str, int]:
    return {piece: index for index, piece in enumerate(pieces)}


def byte_level(special: list[str], *, ignore_merges: bool = False) -> Tokenizer:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = merges_for(BYTE_PIECES, alphabet)
    vocabulary = numbered(alphabet + BYTE_PIECES)
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=ignore_merges))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    return tokenizer


def word_splitter(digits: str) -> pre_tokenizers.PreTokenizer:
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def add_bos(tokenizer: Tokenizer, bos: str) -> None:
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )


def llama() -> Tokenizer:
    tokenizer = byte_level(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    return tokenizer


def llama3() -> Tokenizer:
    names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eom_id", "eot_id"]
    tokenizer = byte_level([f"<|{name}|>" for name in names], ignore_merges=True)
    tokenizer.pre_tokenizer = word_splitter(r"\p{N}{1,3}")
    add_bos(tokenizer, "<|begin_of_text|>")
    return tokenizer


def qwen(*ordinary: str) -> Tokenizer:
    """`ordinary` are added tokens that are not marked special."""
    tokenizer = byte_level(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = word_splitter(r"\p{N}")
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ordinary])
    return tokenizer


def plain_bytes(*special: str) -> Tokenizer:
    tokenizer = byte_level(list(special))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


def sentence_pieces(special: list[str], *, strip: int) -> Tokenizer:
    """`strip` is the number of leading spaces that decoding drops."""
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = numbered([*special, *fallback, *WORD_PIECES, *LETTERS])
    merges = merges_for(WORD_PIECES, list(LETTERS))
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=strip),
        ]
    )
    tokenizer.add_special_tokens(special)
    return tokenizer


def mistral() -> Tokenizer:
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
    tokenizer = sentence_pieces(special, strip=1)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    add_bos(tokenizer, "<s>")
    return tokenizer


def gemma() -> Tokenizer:
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    tokenizer = sentence_pieces(special, strip=0)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    add_bos(tokenizer, "<bos>")
    return tokenizer


def phi3() -> Tokenizer:
    tokenizer = sentence_pieces(["<unk>", "<s>", "<|endoftext|>"], strip=1)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tags = [f"<|{name}|>" for name in ["system", "user", "assistant", "end"]]
    tokenizer.add_special_tokens([AddedToken(tag, rstrip=True, normalized=False) for tag in tags])
    return tokenizer
