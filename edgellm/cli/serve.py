import os
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from edgellm.bundle import Export, load_export
from edgellm.cli.common import FILE, PATH, Output, Size
from edgellm.cli.speculation import load_draft, speculation_options
from edgellm.codegen.firmware import TOOLCHAINS, Toolchain
from edgellm.device import small_install
from edgellm.device.launch import thread_arguments
from edgellm.errors import InputError
from edgellm.files.textfiles import read_text
from edgellm.server import access, app, jobs, runner
from edgellm.server.worker import Worker

_KEY_VARIABLE = "EDGELLM_API_KEY"


def _save_wheel(ctx: click.Context, param: click.Parameter, folder: Path | None) -> None:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / small_install.WHEEL).write_bytes(small_install.wheel())
        click.echo(f"Wrote {folder / small_install.WHEEL}. Install it on the board with pip.")
        ctx.exit()


@click.command("serve", epilog="\b\nExample:\n  edgellm serve build/my-model --listen 8080")
@click.argument("folder", type=PATH, metavar="DIR")
@click.option(
    "--listen",
    default="8080",
    show_default=True,
    metavar="[HOST:]PORT",
    help="HOST is 127.0.0.1 unless it is given. Port 0 takes a free one.",
)
@click.option("--api-key", help=f"Clients must send it. {_KEY_VARIABLE} keeps it out of `ps`.")
@click.option("--api-key-file", type=FILE, help="A file that holds the key.")
@click.option("--no-api-key", is_flag=True, help="Let anyone who reaches the address use it.")
@click.option(
    "--allow-origin", "origins", multiple=True, metavar="URL", help="Let this site's pages call it."
)
@click.option(
    "--allow-host", "hosts", multiple=True, metavar="NAME", help="With no key, answer to this name."
)
@click.option("--model-name", help="Answer only for this model.  [default: for any]")
@click.option("--max-body", type=Size(), default="1M", show_default=True, help="Of a request.")
@click.option(
    "--max-queue",
    type=click.IntRange(0, 10_000),
    default=32,
    show_default=True,
    help="Requests that may wait.",
)
@click.option("--threads", type=int, help="Of the runner.  [default: one for each processor]")
@click.option("--require-gpu", is_flag=True, help="Fail rather than run on the CPU.")
@speculation_options
@click.option(
    "--toolchain", type=click.Choice(TOOLCHAINS), help="[default: zig; gcc in the small install]"
)
@click.option(
    "--save-wheel",
    type=PATH,
    metavar="FOLDER",
    is_eager=True,
    expose_value=False,
    callback=_save_wheel,
    help="Only write the small install for a board.",
)
def command(
    folder: Path,
    listen: str,
    api_key: str | None,
    api_key_file: Path | None,
    no_api_key: bool,
    origins: tuple[str, ...],
    hosts: tuple[str, ...],
    model_name: str | None,
    max_body: int,
    max_queue: int,
    threads: int | None,
    require_gpu: bool,
    speculate: int | None,
    draft: Path | None,
    toolchain: Toolchain | None,
) -> None:
    """Serve the export DIR over HTTP, with OpenAI's routes and fields."""
    out = Output(as_json=False)
    if (api_key is not None) + bool(api_key_file) + no_api_key > 1:
        raise InputError("Give only one of --api-key, --api-key-file and --no-api-key.")
    if api_key is None and not no_api_key:
        api_key = (
            read_text(api_key_file, 4096).strip() if api_key_file else os.getenv(_KEY_VARIABLE)
        )
    rules = access.Access(api_key, origins, hosts)
    arguments = thread_arguments(threads) + ["--require-gpu"] * require_gpu
    jobs.require_servable(export := load_export(folder))
    if (speculate or draft) and export.outline.pooling:
        raise InputError("An encoder generates nothing. Leave out --speculate and --draft.")
    small = load_draft(export, draft, speculate)
    with ExitStack() as stack:

        def start(own: Export) -> runner.Runner:
            own = stack.enter_context(runner.servable(own, out))
            own.check_weights()
            started = runner.Runner(own, runner.program_for(own, toolchain, out), arguments, out)
            stack.callback(started.close)
            return started

        listener = stack.enter_context(access.listen(listen, bool(api_key) or no_api_key))
        export = (native := start(export)).export
        native.speculate(speculate, start(small) if small else None)
        device, name = native.alive(), model_name or export.name
        if device.info.backend == "cuda":
            out.note(f"The model runs on the GPU: {device.info.backend_detail}.")
        elif device.info.backend_detail:
            out.warn(f"The model runs on the CPU: {device.info.backend_detail}.")
        worker = Worker(native, max_queue)
        stack.callback(worker.close)
        service = app.Service(
            *(jobs.jobs_for(export, device, name, out), worker, rules, name, model_name is None),
            *(export.context, max_body, max_queue, out),
        )
        host, port = listener.getsockname()[:2]
        out.note(f"Serving '{name}' on http://{f'[{host}]' if ':' in host else host}:{port}/v1")
        with suppress(KeyboardInterrupt):  # the usual way to end
            app.run(service, listener)
