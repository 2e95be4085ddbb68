import itertools
from dataclasses import replace

import pytest

from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError, InputError
from edgellm.exporter import plan
from edgellm.lower import lower
from edgellm.model import Model
from edgellm.planner import plan_memory
from edgellm.planner.scratch import Buffer, place
from edgellm.spec import FfnSpec
from edgellm.targets.boards import Region, load_board
from edgellm.tensors import tensor_shapes
from tests.support.exports import quick_options
from tests.support.models import AWKWARD, FEATURES, attention, layer, random_model, tiny
from tests.support.needs import shared_file


def unreadable(spec):
    """A model that fails the test if any of its values is read."""
    return Model(spec, dict.fromkeys(tensor_shapes(spec), lambda: pytest.fail("read a tensor")))


def board(*ram_sizes, flash=2**20):
    rams = [Region(f"ram{n}", "ram", (0x20 + n) << 24, size) for n, size in enumerate(ram_sizes)]
    return replace(load_board("sim-m4"), regions=(Region("flash", "flash", 0, flash), *rams))


def clashes(graph, program):
    """Finds lifetimes from the ops alone, not from what the planner thought they were."""
    spans = {buffer.name: (at, at + buffer.size_bytes) for buffer, at in program.scratch.items()}
    found = []
    for index, op in enumerate(graph.ops):
        written = {earlier.out for earlier in graph.ops[:index]}
        needed = {name for later in graph.ops[index:] for name in later.inputs()} & written
        live = [name for name in spans if name in needed or name.split("/")[0] == op.out]
        for a, b in itertools.combinations(live, 2):
            if max(spans[a][0], spans[b][0]) < min(spans[a][1], spans[b][1]):
                found.append((a, b))
    return found


@pytest.mark.parametrize("case", FEATURES)
def test_buffers_that_are_live_together_never_overlap(case):
    graph = lower(unreadable(FEATURES[case]))
    placement = plan_memory(graph, load_board("sim-m4"), Options(context=50, score_rows=21))
    for program in (placement.feeding, placement.scoring):
        assert not clashes(graph, program)
        assert program.scratch_bytes <= placement.plan.arenas[0].size_bytes
        assert program.scratch_bytes < sum(buffer.size_bytes for buffer in program.scratch) / 2
        assert clashes(graph, replace(program, scratch=dict.fromkeys(program.scratch, 0)))


def test_a_buffer_takes_the_first_gap_that_holds_it():
    low, gone, high = Buffer("low", 64, 0, 9), Buffer("gone", 48, 0, 1), Buffer("high", 40, 0, 9)
    offsets = place([low, gone, high], [small := Buffer("small", 32, 5, 6)], start=16)
    assert [offsets[buffer] for buffer in (low, gone, high, small)] == [16, 80, 128, 80]


def test_state_spreads_over_regions_and_every_byte_is_counted():
    graph = lower(unreadable(AWKWARD))
    placement = plan_memory(graph, board(24_000, 14_000, 30_000), Options(context=250))
    result = placement.plan
    assert len({arena.region for arena in result.arenas}) == 3
    assert result.ram_bytes == sum(r.used_bytes for r in result.regions if r.kind == "ram")
    assert result.flash_bytes == result.regions[0].used_bytes
    spans = sorted(
        (placement.addresses[name], size) for name, size in placement.feeding.state.items()
    )
    for (first, size), (second, _) in itertools.pairwise(spans):
        assert first.arena != second.arena or first.offset + size <= second.offset
    assert all(at.offset + size <= result.arenas[at.arena].size_bytes for at, size in spans)


def test_the_largest_context_fits_and_the_next_is_refused_with_the_deficit_and_remedies():
    model, small = unreadable(AWKWARD), board(64_000)
    largest = plan(model, small, quick_options(kv="int16")).max_context
    assert plan(model, small, quick_options(context=largest, kv="int16")).fits
    with pytest.raises(DoesNotFitError, match=f"--context {largest}`.*--kv int8") as refusal:
        plan(model, small, quick_options(context=largest + 1, kv="int16"))
    deficit = refusal.value.details["deficit_bytes"]
    assert f"a deficit of {deficit:,} bytes" in str(refusal.value)
    assert plan(model, board(64_000 + deficit), quick_options(context=largest + 1, kv="int16")).fits
    with pytest.raises(DoesNotFitError):
        plan(model, board(63_999 + deficit), quick_options(context=largest + 1, kv="int16"))


def test_smollm2s_shape_is_refused_for_a_pico_2_before_any_weight_is_read():
    spec = tiny(*[layer(attention(9, 3, 64), FfnSpec(width=1536))] * 30, vocab_size=49152, dim=576)
    with pytest.raises(DoesNotFitError, match=r"`flash` needs 7\d,\d{3},\d{3} bytes") as refusal:
        plan(unreadable(spec), "pico2", quick_options(context=16))
    assert refusal.value.details["max_context"] == 0
    assert "smaller model" in str(refusal.value)


def test_the_chunk_grows_with_spare_ram():
    model, options = unreadable(AWKWARD), quick_options(context=64)
    tight = plan(model, board(2**20), quick_options(context=64, chunk=1)).ram_bytes
    chunks = [plan(model, board(tight + spare), options).chunk for spare in (0, 6000, 2**20)]
    assert chunks[0] == 1 and chunks == sorted(set(chunks))


def test_reserved_memory_is_left_alone():
    model, target = unreadable(AWKWARD), board(100_000, flash=200_000)
    free = plan(model, target, quick_options())
    assert (
        plan(model, target, quick_options(reserve_ram_bytes=50_000)).max_context < free.max_context
    )
    room = 200_000 - free.flash_bytes
    assert plan(model, target, quick_options(reserve_flash_bytes=room)).fits
    with pytest.raises(DoesNotFitError, match="deficit of 1 bytes.*eserve less"):
        plan(model, target, quick_options(reserve_flash_bytes=room + 1))


def test_only_full_attention_caches_grow_with_the_context():
    def sizes(mixer, context):
        result = plan(unreadable(tiny(layer(mixer))), "sim-m4", quick_options(context=context))
        return [arena.size_bytes for arena in result.arenas]

    assert sizes(attention(window=20), 64) == sizes(attention(window=20), 4096)
    short, long = sizes(attention(), 64), sizes(attention(), 4096)
    assert long[0] == short[0]
    assert long[1] - short[1] == (4096 - 64) * 2 * 2 * (16 + 2)  # K and V, heads, values and scale


def test_shared_layers_and_a_tied_head_are_stored_once():
    def weight_bytes(*layers, **features):
        return plan(random_model(tiny(*layers, **features)), "host", quick_options()).weight_bytes

    assert weight_bytes(layer(), layer(weights_from=0)) == weight_bytes(layer())
    assert weight_bytes(layer(), tied_head=False) - weight_bytes(layer()) == 96 * (2 * 17 + 2)


def test_stories260k_is_small_enough():
    tokenizer = shared_file("tok512.bin")
    options = quick_options(context=256, kv="int8", tokenizer=tokenizer)
    result = plan(shared_file("stories260K.bin"), "sim-m4", options)
    assert result.weight_bytes <= 150_000
    assert result.ram_bytes <= 128 * 1024


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"context": 0}, "--context must be from 1"),
        ({"context": 10**9}, "to 131,072"),
        ({"context": 4, "endless": True}, "4 are the prefix or pinned"),
        ({"score_rows": -1}, "--score-rows"),
        ({"chunk": 0}, "--chunk"),
        ({"endless": True, "score_rows": 8}, "cannot score"),
    ],
)
def test_impossible_settings_are_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        plan(unreadable(AWKWARD), "host", quick_options(**settings))
