"""Finds what was changed in an export, or in its board's folder, since the export was made."""

from pathlib import Path

from edgellm import bundle
from edgellm.bundle import Export
from edgellm.bundle.digests import file_digest, has_digest, listed, text_digest
from edgellm.codegen import firmware
from edgellm.codegen.golden import golden_checksums
from edgellm.codegen.text import text_addon
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.files.textfiles import read_json, read_text
from edgellm.progress import SILENT, Progress
from edgellm.targets.boards import BOARD_FILE, Board


def report_edits_left_behind(origin: Export, board: Board, progress: Progress) -> None:
    """For an export that is made from another, in another folder."""
    afresh = f"The sources for {board.name} are generated afresh"
    if origin.digests is None:
        progress.warn(
            f"{afresh}, so any edits to those in {origin.path} are not built. That export has no "
            "digests by which to tell."
        )
        return
    # A board that is read from the export brings its edits along.
    skipped = (f"{bundle.BOARD}/",) if board.folder.is_relative_to(origin.path.resolve()) else ()
    edited = [
        name
        for name, digest in origin.digests.items()
        if not name.startswith(skipped) and not name.endswith((".bin", ".md", ".html"))
        if (origin.path / name).exists() and not has_digest(origin.path / name, digest)
    ]
    compiled = (
        f"{firmware.FOLDER}/{p.name}" for p in origin.path.glob(f"{firmware.FOLDER}/*.[cS]")
    )
    if edited := edited + [name for name in compiled if name not in origin.digests]:
        progress.alert(
            f"{afresh}, so your edits in {origin.path} are not built: {listed(edited)}. To build "
            f"them, repeat them in an export for {board.name}."
        )


def board_edits(export: Export, folder: Path) -> list[str]:
    """The files in a board's folder that are not as the export's firmware was made from them."""
    copy = f"{bundle.BOARD}/{export.board.name}"

    def made_from(name: str) -> str:
        if export.digests is not None:
            return export.digests.get(f"{copy}/{name}", "")
        paths = [export.path / place / name for place in (copy, firmware.FOLDER)]
        is_copy = folder == export.board.folder  # then only the firmware's own copy can tell
        found = [path for path in paths[:: -1 if is_copy else 1] if path.is_file()]
        return _source_digest(found[0]) if found else ""

    return [
        name
        for name in (BOARD_FILE, *export.board.files)
        if (folder / name).is_file() and _source_digest(folder / name) != made_from(name)
    ]


def _source_digest(path: Path) -> str:
    """Of the text that an export would copy. A compiler also takes what is not UTF-8."""
    try:
        return text_digest(read_text(path))
    except InputError:
        return file_digest(path)


def report_unbuilt_board_edits(export: Export, progress: Progress) -> None:
    """For a build of the export as it is, which compiles the port in its `firmware` folder."""
    built = export.path / firmware.FOLDER
    built_in = resources.BOARDS / export.board.name
    home = export.board_source or (built_in if built_in.is_dir() else None)
    if home is None and export.digests is None:
        progress.note(
            f"This builds the export's own firmware. If you have edited the folder or the "
            f"{BOARD_FILE} of {export.board.name} since, export again to build that."
        )
    for folder in filter(None, (export.board.folder, home)):
        unbuilt = [
            name
            for name in board_edits(export, folder)
            if not (built / name).is_file()
            or _source_digest(built / name) != _source_digest(folder / name)
        ]
        if unbuilt:
            # A built-in board changes with edgellm itself, which is nothing to be alarmed by.
            (progress.note if folder == built_in else progress.alert)(
                f"What is built is {built}, so what differs in {folder} is not built: "
                f"{listed(unbuilt)}. To build that instead, export again with --board {folder}."
            )


def check_undigested_tokenizer(export: Export, progress: Progress) -> None:
    """Without digests, the device's tables in the weights show what the tokenizer was."""
    if export.digests is None and export.tokenizes and export.tokenizer:
        _ = export.stored_graph  # which names the weights, if they are what is damaged
        tables = text_addon(export.name, export.tokenizer, SILENT).data
        if bytes(tables) not in (export.path / bundle.WEIGHTS).read_bytes():
            name = f"{export.path / bundle.TOKENIZER}/tokenizer.json or its tokenizer_config.json"
            progress.alert(str(bundle.changed(name)))


def check_undigested_files(export: Export, progress: Progress) -> None:
    """What `load_export` tells from digests, worked out for an export that has none."""
    check_undigested_tokenizer(export, progress)
    path = export.path / bundle.GOLDEN
    if export.digests is None and path.exists():
        expected = golden_checksums(export.graph, export.plan) | {"model_id": export.model_id}
        try:
            same = read_json(path) == expected
        except InputError:
            same = False
        if not same:
            progress.alert(str(bundle.changed(path)))
