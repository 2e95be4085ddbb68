"""From a checkpoint, or from another export, to a plan and an export folder."""

from dataclasses import dataclass, replace
from pathlib import Path

from edgellm.bundle import INCOMING, MANIFEST, WEIGHTS, Export, is_export, load_export
from edgellm.bundle.memory_plan import Plan
from edgellm.bundle.options import Options, flag_of
from edgellm.codegen.commands import commands_addon
from edgellm.codegen.embedding import embedding_addon
from edgellm.codegen.packages import check_packages
from edgellm.codegen.release import release_addon
from edgellm.codegen.schema import schema_addon
from edgellm.codegen.speculation import speculation_addon
from edgellm.codegen.steering import steering_addon
from edgellm.codegen.text import text_addon
from edgellm.errors import DoesNotFitError, InputError
from edgellm.exporter.destination import check_destination
from edgellm.exporter.edits import check_undigested_tokenizer, report_edits_left_behind
from edgellm.exporter.inherit import Inherited, inherit
from edgellm.exporter.writer import Contents, write_export
from edgellm.files.textfiles import read_json
from edgellm.grammar import Grammar, Style, compile_schema
from edgellm.grammar.heads import heads_from, heads_of
from edgellm.grammar.layout import lay_out, unnamed_fields
from edgellm.grammar.reading import check_commands
from edgellm.graph import Graph
from edgellm.graph.constants import weight_bytes
from edgellm.graph.formats import FORMATS, INT5, WIDEST, WeightFormat
from edgellm.graph.shortlist import with_shortlist
from edgellm.importers import load_model
from edgellm.model import Model
from edgellm.planner import plan_memory
from edgellm.planner.addons import Addon
from edgellm.planner.placement import Placement
from edgellm.progress import SILENT, Progress
from edgellm.quant import quantise, shape_graph
from edgellm.quant.damage import check_damage
from edgellm.quant.screen import finish_shortlist
from edgellm.quant.vocabulary import Pruning, prune_vocabulary
from edgellm.targets.boards import Board, load_board
from edgellm.targets.kernels import kernels_for
from edgellm.tokenizer import compile_chat
from edgellm.tokenizer.chat import frames_replies

Source = str | Path | Model | Export

_FOR_DECODERS = (
    "host_tokenizer",
    "prefix",
    "system",
    "score_rows",
    "endless",
    "chunk",
    "prune_vocabulary",
)


def open_source(
    source: Source,
    tokenizer: Path | None = None,
    progress: Progress = SILENT,
    adapter: str | None = None,
) -> Model | Export:
    if isinstance(source, str | Path):
        folder = Path(source)
        has_parts = (folder / MANIFEST).is_file() and (folder / WEIGHTS).exists()
        if is_export(folder) or has_parts or (folder / INCOMING).is_dir():
            source = load_export(folder)
        else:
            model = load_model(source, tokenizer, progress, adapter)
            for warning in model.warnings:
                progress.warn(warning)
            return model
    if tokenizer:
        raise InputError("An export or a Model keeps its own tokenizer. Leave out --tokenizer.")
    if adapter:
        raise InputError("An adapter is merged as a checkpoint is read. Give that as the model.")
    return source


def plan(
    source: Source,
    board: str | Path | Board,
    options: Options | None = None,
    progress: Progress = SILENT,
) -> Plan:
    """Answers from shapes alone. Raises DoesNotFitError with the deficit and what would help."""
    job = _Job.open(source, board, options or Options(), progress)
    placement = job.place(job.shapes())
    job.warn_of_context(placement)
    return placement.plan


def export(
    source: Source,
    board: str | Path | Board,
    out: str | Path,
    options: Options | None = None,
    progress: Progress = SILENT,
) -> Export:
    """Writes the folder `out`, which must be new, empty or an earlier export."""
    destination = check_destination(Path(out), progress)
    job = _Job.open(source, board, options or Options(), progress)
    origin, graph = job.origin, job.shapes()
    planned = job.place(graph)  # a model that does not fit is refused before any quantising
    check_packages(job.options.packages, planned)
    job.check_budget(planned.plan)
    job.advise(planned)
    if isinstance(origin, Export):
        check_undigested_tokenizer(origin, progress)
        if origin.path.resolve() != destination:
            report_edits_left_behind(origin, job.board, progress)
        report = origin.report
    else:
        quantised = quantise(origin, job.options, progress, formats=job.fast_formats)
        graph, report = job.with_settings(quantised.graph), quantised.report
        planned = job.place(graph)  # with the types that the quantiser chose
        if not graph.is_encoder:  # training has measured one of those
            floats = shape_graph(origin, job.options)
            check = check_damage(quantised.graph, floats, origin.tokenizer, job.options, progress)
            report = report | {"check": check}
        if job.pruning:
            pruned = job.pruning.report(job.options, progress)
            report = report | {"vocabulary": pruned}
    if graph.has_shortlist and "shortlist" not in job.kept:
        graph, figures = finish_shortlist(graph, origin.tokenizer, progress)
        planned, report = job.place(graph), report | {"shortlist": figures}
    elif not graph.has_shortlist:
        report = {key: value for key, value in report.items() if key != "shortlist"}
    contents = Contents(
        name=job.options.name,
        stored_graph=graph,
        placement=planned,
        tokenizer=origin.tokenizer,
        schema=job.grammar.schema_text if job.grammar else None,
        commands=origin.commands,
        schema_style=job.grammar.style if job.grammar else None,
        source=origin.source,
        report=report,
        packages=job.options.packages,
        settings=job.inherited.record if job.inherited else job.options.to_json(),
    )
    with progress.task("Writing the export"):
        written = write_export(contents, destination, progress)
    return replace(written, kept=job.kept)


@dataclass(frozen=True)
class _Job:
    origin: Model | Export
    board: Board
    options: Options
    grammar: Grammar | None
    addons: tuple[Addon, ...]
    progress: Progress
    pruning: Pruning | None = None
    inherited: Inherited | None = None

    @classmethod
    def open(
        cls, source: Source, board: str | Path | Board, options: Options, progress: Progress
    ) -> "_Job":
        target = board if isinstance(board, Board) else load_board(board)
        origin = open_source(source, options.tokenizer, progress, options.adapter)
        if isinstance(origin, Model):  # by the name that opens it from anywhere
            options = replace(options, adapter=origin.adapter)
        inherited = pruning = None
        if origin.commands:
            options = _for_an_encoder(origin, options)
        if isinstance(origin, Export):
            inherited = inherit(options, origin, target, progress)
            options = inherited.options
        elif options.prune_vocabulary is not None:
            pruning = prune_vocabulary(origin, options.prune_vocabulary)
            origin = pruning.model
        grammar = _grammar(origin, options, inherited)
        if grammar:
            _report_narrowing(grammar, progress)
        addons = _addons(origin, options, grammar, progress)
        return cls(origin, target, options, grammar, addons, progress, pruning, inherited)

    @property
    def kept(self) -> tuple[str, ...]:
        return self.inherited.kept if self.inherited else ()

    @property
    def fast_formats(self) -> tuple[WeightFormat, ...]:
        """What spare bytes may buy. A microcontroller has only a slow kernel for int5."""
        return tuple(f for f in FORMATS.values() if self.board.cpu.hosted or f is not INT5)

    def shapes(self) -> Graph:
        origin = self.origin
        if isinstance(origin, Model):
            return self.with_settings(shape_graph(origin, self.options))
        return self.with_settings(origin.stored_graph.with_cache_type(self.options.kv))

    def with_settings(self, graph: Graph) -> Graph:
        """Those that change the model, and need no quantising."""
        if self.options.shortlist and self.board.cuda_arch:
            raise InputError(
                "The CUDA code always computes the whole head. Pass --shortlist 0, or export for a "
                "board without a GPU."
            )
        return self.with_prefix(with_shortlist(graph, self.options.shortlist))

    def with_prefix(self, graph: Graph) -> Graph:
        text, system, tokenizer = self.options.prefix, self.options.system, self.origin.tokenizer
        if {"prefix", "system"} & set(self.kept):  # the graph has its very tokens
            return graph
        if text is None and system is None:
            return replace(graph, prefix=(), prefix_opens_chat=False)
        if tokenizer is None:
            raise InputError("A prefix is text, but the model has no tokenizer. Pass --tokenizer.")
        if not graph.causal:
            raise InputError("A model that is not causal has no cache. Leave out the prefix.")
        if system is None:
            ids = tokenizer.encode(text) if text else []
        elif tokenizer.chat_template is None:
            raise InputError("The model has no chat template for --system. Use --prefix.")
        else:
            ids = compile_chat(tokenizer).opening(system)
        return replace(graph, prefix=tuple(ids), prefix_opens_chat=system is not None)

    def place(self, graph: Graph) -> Placement:
        if self.grammar and not graph.causal:
            raise InputError("A model that is not causal generates nothing. Leave out --schema.")
        addons = self.addons + self._decoding_addons(graph)
        if self.options.updatable:
            if self.board.cuda_arch and not graph.is_encoder:
                raise InputError("CUDA code has the weights' scales in it. Leave out --updatable.")
            addons += (release_addon(self.options.name, graph),)
        return plan_memory(graph, self.board, self.options, addons)

    def _decoding_addons(self, graph: Graph) -> tuple[Addon, ...]:
        cpu, steers, speculates = self.board.cpu, self.options.steering, self.options.speculation
        if not graph.causal or graph.is_encoder:
            if steers or speculates:
                flag = "--steering" if steers else "--speculation"
                raise InputError(f"This model generates nothing. Leave out {flag}.")
            return ()
        if not (cpu.hosted or speculates if steers is None else steers):
            return ()
        steering = steering_addon(cpu, graph.vocab_size)
        if not (cpu.hosted if speculates is None else speculates):
            return (steering,)
        kernels = kernels_for(cpu, self.options.portable)
        return steering, speculation_addon(graph, cpu, kernels, self.origin.tokenizer)

    def check_budget(self, plan: Plan) -> None:
        """Mixed precision grows the weights, and finding no room for them later wastes the work."""
        asked = self.options
        if asked.max_weight_bytes is None or not isinstance(self.origin, Model):
            return
        widest = weight_bytes(
            shape_graph(self.origin, replace(asked, weights=WIDEST.name)).constants
        )
        homes = [r for r in plan.regions if r.kind == "flash" or r.name == plan.weights_region]
        room = max(
            r.size_bytes - r.used_bytes + plan.weight_bytes * (r.name == plan.weights_region)
            for r in homes
        )
        if min(asked.max_weight_bytes, widest) > room:
            raise DoesNotFitError(
                f"{self.board.name} has room for about {room:,} bytes of weights. Lower "
                "--max-weight-bytes to a few thousand below that.",
                **plan.to_json() | {"fits": False},
            )

    def warn_of_context(self, placement: Placement) -> None:
        trained, context = placement.graph.max_context, placement.plan.context
        if self.options.context is not None and context > trained:
            self.progress.warn(
                f"The model was trained for {trained:,} tokens, so it may do badly "
                f"towards the end of {context:,}."
            )

    def advise(self, placement: Placement) -> None:
        graph, context = placement.graph, placement.plan.context
        commands, struct = self.origin.commands, self.grammar and self.grammar.struct
        struct = lay_out(heads_from(commands.schema).shape) if commands else struct
        if struct and (unnamed := unnamed_fields(struct)):
            key, member = next(iter(unnamed.items()))
            self.progress.note(
                f"The schema's property {key!r:.60} has no ASCII name, so in C it is `{member}`. "
                'To name it, and any other, add "x-c-name": "my_name" to its schema.'
            )
        if graph.is_encoder:
            if self.board.cuda_arch:
                self.progress.note("A trained encoder runs on the CPU, so the export has no CUDA.")
            self.progress.note(f"A sentence may have {context:,} words. --context changes that.")
            return
        if self.options.context is None:
            self.progress.note(f"The context is {context:,} tokens. Choose another with --context.")
        self.warn_of_context(placement)
        room = context - len(graph.prefix)
        if self.grammar and self.grammar.max_tokens >= room and not graph.endless:
            self.progress.warn(
                f"An answer may take {self.grammar.max_tokens:,} tokens, and the context has room "
                f"for {room:,}, so a long one can fail. Raise --context, or lower the schema's "
                "maxLength and maxItems."
            )
        if graph.pooling:
            self.progress.note("The model is an encoder, so use the export with `edgellm embed`.")
        elif not graph.causal:
            self.progress.note("The model's attention is not causal, so the export only scores.")
        if (cpu := placement.request.board.cpu).kernels == "portable":
            self.progress.note(f"The {cpu.name} gets the portable kernels, which are not tuned.")


def _for_an_encoder(origin: Model | Export, options: Options) -> Options:
    assert origin.commands
    if isinstance(origin, Model):
        check_commands(origin.commands, shape_graph(origin, Options()))
    if unusable := [name for name in _FOR_DECODERS if getattr(options, name)]:
        raise InputError(f"A trained encoder has no use for {flag_of(unusable[0])}. Leave it out.")
    if (schema := options.schema) is not None:
        given = heads_of(schema if isinstance(schema, dict) else read_json(schema))
        if given.shape != heads_from(origin.commands.schema).shape:
            raise InputError(
                "The model was trained for another schema, which it brings along. Leave out "
                "--schema, or train again with this one."
            )
    return replace(options, schema=None)


def _addons(
    origin: Model | Export, options: Options, grammar: Grammar | None, progress: Progress
) -> tuple[Addon, ...]:
    """The optional parts of the library."""
    addons: list[Addon] = []
    if origin.tokenizer and not options.host_tokenizer:
        addons.append(text_addon(options.name, origin.tokenizer, progress))
    graph = origin.spec if isinstance(origin, Model) else origin.stored_graph
    if graph.pooling:
        own = None if options.host_tokenizer else origin.tokenizer
        addons.append(embedding_addon(options.name, graph.pooling, own))
    if origin.commands:
        addons.append(commands_addon(options.name, origin.commands))
    if grammar:
        addons.append(schema_addon(options.name, grammar))
    return tuple(addons)


def _grammar(
    origin: Model | Export, options: Options, inherited: Inherited | None
) -> Grammar | None:
    if (schema := options.schema) is None:
        return None
    stops = origin.stored_graph.stop_tokens if isinstance(origin, Export) else origin.stop_tokens
    document = schema if isinstance(schema, dict) else read_json(schema)
    if options.schema_style != "auto":
        spaced = options.schema_style == "spaced"
    elif (
        isinstance(origin, Export)
        and inherited
        and "schema" in inherited.kept
        and "schema_style" not in options.stated
    ):
        spaced = origin.manifest.get("schema_style", {}).get("spaced", False)  # and so its bits
    else:
        spaced = frames_replies(origin.tokenizer)
    style = Style(options.max_string, options.max_items, spaced)
    return compile_schema(document, origin.tokenizer, stops, style)


def _report_narrowing(grammar: Grammar, progress: Progress) -> None:
    bounds = {
        "string": f"{grammar.style.max_string:,} characters. Add maxLength, or pass --max-string",
        "array": f"{grammar.style.max_items:,} items. Add maxItems, or pass --max-items",
    }
    for kind in dict.fromkeys(note.kind for note in grammar.notes):
        first, *others = (note.pointer for note in grammar.notes if note.kind == kind)
        place = f"{first!r:.200}" + f" (and at {len(others):,} more)" * bool(others)
        if kind in bounds:
            progress.note(f"The {kind} at {place} has no bound, so it gets {bounds[kind]}.")
        else:
            progress.warn(f"The schema at {place} {kind}.")
