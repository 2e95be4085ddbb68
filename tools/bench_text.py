"""What an export's tokenizer costs on an emulated core: python -m tools.bench_text DIR TEXT_FILE"""

from pathlib import Path

import click

from edgellm.bundle import load_export
from edgellm.files.textfiles import read_text
from edgellm.session.opener import start_device


@click.command()
@click.argument("folder", type=Path)
@click.argument("text_file", type=Path)
@click.option("--board", default="sim-m4", show_default=True)
def main(folder: Path, text_file: Path, board: str) -> None:
    prose = read_text(text_file)
    texts = {"prose": prose, "one word": "".join(filter(str.isalpha, prose[:10_000]))}
    with start_device(load_export(folder), board) as device:
        device.quiet_s = 10.0
        for name, text in texts.items():
            for length in 50, 200, 500:
                before = device.ticks
                n_tokens = len(device.encode(text[:length]))
                per_byte = (device.ticks - before) // len(text[:length].encode())
                click.echo(
                    f"{name}, {length} characters, {n_tokens} tokens: "
                    f"{per_byte:,} instructions per byte"
                )


if __name__ == "__main__":
    main()
