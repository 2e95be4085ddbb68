"""What each value of a GGUF file's `tokenizer.ggml.pre` stands for, as llama.cpp reads it."""

from dataclasses import dataclass

from edgellm.tokenizer.description import (
    LLAMA3_PATTERN,
    O200K_PATTERN,
    QWEN35_PATTERN,
    QWEN_PATTERN,
    TEKKEN_PATTERN,
    Step,
    byte_level,
    split_on,
)


@dataclass(frozen=True)
class Splitting:
    steps: list[Step]
    whole_words: bool = False  # a word that is in the vocabulary is taken without merging
    starts: bool = False  # with a start token, unless the file says otherwise
    nfc: bool = False


def _splits(*patterns: str) -> list[Step]:
    return [*map(split_on, patterns), byte_level(use_regex=False)]


_GPT2 = [byte_level(use_regex=True)]
_HAN_AND_KANA = r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+"
_MOST_OF_ASIA = r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+"
_DEEPSEEK_3 = (
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
_NAMES = {
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat mellum exaone4": Splitting(_GPT2),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": Splitting(
        [{"type": "Digits", "individual_digits": True}, *_GPT2]
    ),
    "llama3 llama-v3 llama-bpe lfm2 falcon3 falcon-h1 midm-2.0": Splitting(
        _splits(LLAMA3_PATTERN), whole_words=True, starts=True
    ),
    "dbrx smaug-bpe chatglm-bpe": Splitting(_splits(LLAMA3_PATTERN)),
    "glm4 glm5": Splitting(_splits(LLAMA3_PATTERN), whole_words=True),
    "qwen2": Splitting(_splits(QWEN_PATTERN), nfc=True),  # as the model was trained
    "deepseek-r1-qwen stablelm2 hunyuan solar-open megrez kormo": Splitting(_splits(QWEN_PATTERN)),
    "qwen35": Splitting(_splits(QWEN35_PATTERN)),
    "gpt-4o llama4 kanana2 minimax-m2": Splitting(_splits(O200K_PATTERN)),
    "tekken pixtral": Splitting(_splits(TEKKEN_PATTERN), whole_words=True, starts=True),
    "bloom poro-chat gpt3-finnish": Splitting(_splits(_BLOOM)),
    "viking": Splitting(_splits(_BLOOM, r"\p{N}")),
    "deepseek-v3 hunyuan-dense": Splitting(_splits(r"\p{N}{1,3}", _HAN_AND_KANA, _DEEPSEEK_3)),
    "deepseek-coder": Splitting(
        _splits(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _MOST_OF_ASIA, r"\p{N}")
    ),
    "falcon": Splitting([split_on(r"[\p{P}$+<=>^~|`]+"), *_GPT2, split_on("[0-9]{3}")]),
}
SPLITTINGS = {name: each for names, each in _NAMES.items() for name in names.split()}
