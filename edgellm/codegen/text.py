"""The tokenizer and the chat template as an optional part of an export's library."""

from edgellm.bundle import TOKENIZER_ADDON
from edgellm.codegen.render import render
from edgellm.errors import InputError
from edgellm.planner.addons import Addon
from edgellm.progress import Progress
from edgellm.tokenizer import Tokenizer, compile_chat, compile_tokenizer, table_info
from edgellm.tokenizer.pipeline import PATTERNS, Feature

# Upper bounds for GCC and clang at -O2, which tests check against compiled code.
_BASE_CODE_BYTES = 6656  # with the firmware's terminal and text commands
_CODE_BYTES = {
    **dict.fromkeys(PATTERNS, 1024),
    **dict.fromkeys((Feature.SPLIT_O200K, Feature.SPLIT_TEKKEN), 1536),
    Feature.WORD_PIECES: 1024,
    Feature.NFC: 2048,
    Feature.SQUEEZE: 512,
    Feature.ADDED: 1024,
    Feature.CHAT: 1536,
}
_STACK_BYTES = 256


def text_addon(name: str, tokenizer: Tokenizer, progress: Progress) -> Addon:
    """Raises InputError if the device cannot tokenize. A lack of chat is only a warning."""
    chat = None
    if tokenizer.chat_template is not None:
        try:
            chat = compile_chat(tokenizer)
        except InputError as error:
            progress.warn(f"The export cannot chat. {error}")
    tables = compile_tokenizer(tokenizer, chat)
    info = table_info(tables)
    optional_code = (size for feature, size in _CODE_BYTES.items() if feature in info.features)
    return Addon(
        name=TOKENIZER_ADDON,
        source="text/el_turns.h" if chat else "text/el_text.h",
        declarations=render("text.h", name=name, NAME=name.upper(), chat=chat),
        defines={"EL_TEXT_FEATURES": " | ".join(f"EL_TEXT_{f.name}" for f in info.features) or 0},
        data=tables,
        state_bytes_per_token=4,
        scratch_bytes=info.work_bytes,
        code_bytes=_BASE_CODE_BYTES + sum(optional_code),
        stack_bytes=_STACK_BYTES,
    )
