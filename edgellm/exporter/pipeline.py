"""From a checkpoint, or from another export, to a plan and an export folder."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from edgellm.bundle import MANIFEST, WEIGHTS, Export, is_export, load_export
from edgellm.bundle.memory_plan import Plan
from edgellm.codegen.library import check_name
from edgellm.codegen.packages import check_packages
from edgellm.codegen.schema import schema_addon
from edgellm.codegen.text import text_addon
from edgellm.errors import DoesNotFitError, InputError
from edgellm.exporter.writer import Contents, check_destination, write_export
from edgellm.files.textfiles import read_json
from edgellm.grammar import Grammar, compile_schema
from edgellm.graph import Graph
from edgellm.graph.constants import weight_bytes
from edgellm.importers import load_model
from edgellm.model import Model
from edgellm.planner import PlanOptions, plan_memory
from edgellm.planner.addons import Addon
from edgellm.planner.placement import Placement
from edgellm.progress import SILENT, Progress
from edgellm.quant import QuantOptions, quantise, shape_graph
from edgellm.quant.vocabulary import Pruning, prune_vocabulary
from edgellm.targets.boards import Board, load_board
from edgellm.tokenizer import compile_chat

Source = str | Path | Model | Export


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """When the source is an export, whatever is left at its default is kept from that export."""

    name: str | None = None  # the prefix of the C API; "model" by default
    tokenizer: Path | None = None  # in place of the checkpoint's own
    host_tokenizer: bool = False  # leave the tokenizer out of the library
    prune_vocabulary: str | None = None  # typical text; tokens that it never needs are dropped
    prefix: str | None = None  # text that every sequence starts with
    system: str | None = None  # a prefix that is a system message in the chat template
    schema: Path | dict[str, Any] | None = None  # a JSON Schema that answers must fit
    packages: tuple[str, ...] = ()  # also as "arduino", "platformio" or "zephyr"; never kept
    quant: QuantOptions = field(default_factory=QuantOptions)
    plan: PlanOptions = field(default_factory=PlanOptions)
    stated: frozenset[str] = frozenset()  # fields of `quant` that were given, even as their default

    @classmethod
    def of(cls, **settings: Any) -> "ExportOptions":
        """From the fields of all three classes in one list. None keeps a default."""
        parts: list[dict[str, Any]] = [
            {f.name: settings.pop(f.name, None) for f in fields(kind)}
            for kind in (QuantOptions, PlanOptions, cls)
        ]
        if settings:
            raise InputError(
                f"There is no setting called `{next(iter(settings))}`. Check its name."
            )
        quant, plan, own = ({k: v for k, v in part.items() if v is not None} for part in parts)
        own["stated"] = frozenset(key for key, value in quant.items() if value != ())
        return cls(quant=QuantOptions(**quant), plan=PlanOptions(**plan), **own)


def open_source(
    source: Source, tokenizer: Path | None = None, progress: Progress = SILENT
) -> Model | Export:
    if isinstance(source, str | Path):
        folder = Path(source)
        if is_export(folder) or ((folder / MANIFEST).is_file() and (folder / WEIGHTS).exists()):
            source = load_export(folder)
        else:
            model = load_model(source, tokenizer, progress)
            for warning in model.warnings:
                progress.warn(warning)
            return model
    if tokenizer:
        raise InputError("An export or a Model keeps its own tokenizer. Leave out --tokenizer.")
    return source


def plan(
    source: Source,
    board: str | Path | Board,
    options: ExportOptions | None = None,
    progress: Progress = SILENT,
) -> Plan:
    """Answers from shapes alone. Raises DoesNotFitError with the deficit and what would help."""
    job = _Job.open(source, board, options or ExportOptions(), progress)
    return job.place(job.shapes()).plan


def export(
    source: Source,
    board: str | Path | Board,
    out: str | Path,
    options: ExportOptions | None = None,
    progress: Progress = SILENT,
) -> Export:
    """Writes the folder `out`, which must be new, empty or an earlier export."""
    destination = check_destination(Path(out))
    job = _Job.open(source, board, options or ExportOptions(), progress)
    origin, graph = job.origin, job.shapes()
    planned = job.place(graph)  # a model that does not fit is refused before any quantising
    check_packages(job.options.packages, planned)
    job.check_budget(planned.plan)
    job.advise(planned)
    if isinstance(origin, Export):
        report = origin.report
    else:
        quantised = quantise(origin, job.quant_options(graph), progress)
        graph, report = job.with_prefix(quantised.graph), quantised.report
        planned = job.place(graph)  # with the types that the quantiser chose
        if job.pruning:
            pruned = job.pruning.report(job.options.quant, job.options.host_tokenizer, progress)
            report = report | {"vocabulary": pruned}
    contents = Contents(
        name=job.options.name or "model",
        stored_graph=graph,
        placement=planned,
        tokenizer=origin.tokenizer,
        schema=job.grammar.schema_text if job.grammar else None,
        source=origin.source,
        report=report,
        packages=job.options.packages,
    )
    with progress.task("Writing the export"):
        write_export(contents, destination)
    return load_export(destination)


@dataclass(frozen=True)
class _Job:
    origin: Model | Export
    board: Board
    options: ExportOptions
    grammar: Grammar | None
    addons: tuple[Addon, ...]
    progress: Progress
    pruning: Pruning | None = None

    @classmethod
    def open(
        cls, source: Source, board: str | Path | Board, options: ExportOptions, progress: Progress
    ) -> "_Job":
        if options.name is not None:
            check_name(options.name)
        target = board if isinstance(board, Board) else load_board(board)
        origin = open_source(source, options.tokenizer, progress)
        if isinstance(origin, Export):
            options = _inherit(options, origin)
        pruning = None
        if isinstance(origin, Model) and options.prune_vocabulary is not None:
            pruning = prune_vocabulary(origin, options.prune_vocabulary)
            origin = pruning.model
        grammar = _grammar(origin, options.schema)
        addons = _addons(origin, options, grammar, progress)
        return cls(origin, target, options, grammar, addons, progress, pruning)

    def shapes(self) -> Graph:
        origin = self.origin
        if isinstance(origin, Model):
            graph = shape_graph(origin, self.options.quant)
        elif "kv" in self.options.stated:
            graph = origin.stored_graph.with_cache_type(self.options.quant.kv)
        else:
            graph = origin.stored_graph
        return self.with_prefix(graph)

    def with_prefix(self, graph: Graph) -> Graph:
        text, system, tokenizer = self.options.prefix, self.options.system, self.origin.tokenizer
        if text is None and system is None:
            return graph
        if text is not None and system is not None:
            raise InputError("--system is a prefix too. Give either it or --prefix.")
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
        return plan_memory(graph, self.board, self.options.plan, self.addons)

    def check_budget(self, plan: Plan) -> None:
        """Mixed precision grows the weights, and finding no room for them later wastes the work."""
        asked = self.options.quant
        if asked.max_weight_bytes is None or not isinstance(self.origin, Model):
            return
        widest = weight_bytes(shape_graph(self.origin, replace(asked, weights="int8")).constants)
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

    def quant_options(self, graph: Graph) -> QuantOptions:
        scores = bool(self.options.plan.score_rows) or not graph.causal
        return replace(self.options.quant, keep_hidden=True) if scores else self.options.quant

    def advise(self, placement: Placement) -> None:
        graph, context = placement.graph, placement.plan.context
        if self.options.plan.context is None:
            self.progress.note(f"The context is {context:,} tokens. Choose another with --context.")
        elif context > graph.max_context:
            self.progress.warn(
                f"The model was trained for {graph.max_context:,} tokens, so it may do badly "
                f"towards the end of {context:,}."
            )
        room = context - len(graph.prefix)
        if self.grammar and self.grammar.max_tokens >= room and not graph.endless:
            self.progress.warn(
                f"An answer may take {self.grammar.max_tokens:,} tokens, and the context has room "
                f"for {room:,}, so a long one can fail. Raise --context, or lower the schema's "
                "maxLength and maxItems."
            )
        if not graph.causal:
            self.progress.note("The model's attention is not causal, so the export only scores.")


def _inherit(options: ExportOptions, origin: Export) -> ExportOptions:
    quant, usual = vars(options.quant), vars(QuantOptions())
    stated = options.stated | {key for key in quant if quant[key] != usual[key]}
    types = {c.encoding for c in origin.stored_graph.constants.values() if c.is_matrix}
    harmless = {
        "kv": True,
        "effort": quant["effort"] in ("quick", origin.report["effort"]),
        "weights": types == {quant["weights"]},
    }
    if refused := sorted(key for key in stated if not harmless.get(key)):
        raise InputError(
            f"An export keeps its quantised weights, so `{refused[0]}` cannot change. Export the "
            "checkpoint again."
        )
    if options.plan.score_rows and origin.hidden_is_rotated:
        raise InputError(
            "This export's hidden rows were rotated to gain accuracy, so scoring could not return "
            "them. Export the checkpoint again with --score-rows."
        )
    if options.prune_vocabulary is not None:
        raise InputError(
            "An export keeps its vocabulary. To prune it, export the checkpoint again."
        )
    asked = options.plan
    return replace(
        options,
        name=options.name or origin.name,
        stated=stated,
        host_tokenizer=options.host_tokenizer or not origin.tokenizes,
        plan=replace(
            asked,
            context=origin.context if asked.context is None else asked.context,
            score_rows=asked.score_rows or origin.plan.score_rows,
            endless=asked.endless or origin.endless,
        ),
    )


def _addons(
    origin: Model | Export, options: ExportOptions, grammar: Grammar | None, progress: Progress
) -> tuple[Addon, ...]:
    """The optional parts of the library."""
    addons: list[Addon] = []
    if origin.tokenizer and not options.host_tokenizer:
        addons.append(text_addon(options.name or "model", origin.tokenizer, progress))
    if grammar:
        addons.append(schema_addon(options.name or "model", grammar))
    return tuple(addons)


def _grammar(origin: Model | Export, schema: Path | dict[str, Any] | None) -> Grammar | None:
    if schema is None:
        return origin.grammar if isinstance(origin, Export) else None
    stops = origin.stored_graph.stop_tokens if isinstance(origin, Export) else origin.stop_tokens
    document = schema if isinstance(schema, dict) else read_json(Path(schema))
    return compile_schema(document, origin.tokenizer, stops)
