"""What the planner does with spare RAM and a second core, from shapes alone."""

from dataclasses import replace

import pytest

from edgellm.errors import DoesNotFitError, InputError
from edgellm.exporter import plan
from edgellm.spec import FfnSpec
from edgellm.targets.board_timing import Cores
from edgellm.targets.boards import list_boards
from tests.support.exports import quick_options
from tests.support.models import attention, layer, random_model, tiny

SPEC = tiny(*[layer(attention(8, 4, 8), FfnSpec(width=192))] * 5, vocab_size=512, dim=64)
MODEL = random_model(replace(SPEC, max_context=512))
BOARDS = [board for board in list_boards() if not board.cpu.hosted and not board.emulated_only]


def planned(board, **settings):
    return plan(MODEL, board, quick_options(**settings))


def held(result, purpose):
    return {r.name: r.contents[purpose] for r in result.regions if purpose in r.contents}


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_placement_moves_no_arena_and_costs_no_context_or_chunk(board):
    regions = tuple(replace(region, timing=None) for region in board.regions)
    bare = planned(replace(board, regions=regions, cores=Cores(), hot_code_in_ram=False))
    result = planned(board)
    assert (result.context, result.max_context, result.chunk, result.arenas) == (
        bare.context,
        bare.max_context,
        bare.chunk,
        bare.arenas,
    )
    assert (
        result.fits
        and result.estimated_tokens_per_s
        >= planned(board, weights_in="flash").estimated_tokens_per_s
    )
    assert result.ram_bytes == sum(r.used_bytes for r in result.regions if r.kind == "ram")


def test_less_spare_ram_gives_up_weights_before_tables_and_hot_code():
    results = [planned("pico2", context=128, reserve_ram_bytes=n) for n in (0, 330_000, 440_000)]
    weights = [held(result, "copies of weights").get("sram", 0) for result in results]
    assert weights[0] > 150_000 > weights[1] > weights[2]
    assert [result.streams for result in results[:2]] == [False, True]
    assert all(r.fits and held(r, "copies of tables") and r.hot_code_bytes for r in results)
    assert [held(result, "application") for result in results[1:]] == [
        {"sram": 330_000},
        {"sram": 440_000},
    ]
    rates = [result.estimated_tokens_per_s for result in results]
    assert rates == sorted(rates, reverse=True)
    assert [results[0].limited_by, results[2].limited_by] == ["arithmetic", "flash"]


def test_tightly_coupled_memory_fills_first_and_slower_ram_is_left():
    result = planned("nucleo-h743zi", context=128)
    assert list(held(result, "copies of weights")) == ["dtcm", "axi"]
    dtcm = result.regions[1]
    assert dtcm.size_bytes - dtcm.used_bytes < 2304  # the smallest matrix
    assert planned("sim-m4").copies == ()  # its flash has no wait states


def test_a_faster_context_is_named_with_the_rate_that_it_then_has():
    default = planned("pico")
    assert default.context == 512 and default.faster_context < 512
    shorter = planned("pico", context=default.faster_context)
    assert shorter.estimated_tokens_per_s == default.faster_tokens_per_s
    assert shorter.estimated_tokens_per_s > 1.3 * default.estimated_tokens_per_s
    assert planned("pico2").faster_context is None


def test_weights_that_do_not_fit_ram_are_refused_with_the_bytes_and_a_context():
    with pytest.raises(
        DoesNotFitError, match=r"--weights-in ram, pico lacks [\d,]+ bytes"
    ) as refusal:
        planned("pico", weights_in="ram")
    assert f"{refusal.value.details['deficit_bytes']:,} bytes" in str(refusal.value)
    context = int(str(refusal.value).split("--context ")[1].split("`")[0])
    assert held(planned("pico", weights_in="ram", context=context), "copies of weights")
    with pytest.raises(DoesNotFitError):
        planned("pico", weights_in="ram", context=context + 1)
    with pytest.raises(DoesNotFitError, match="Leave the choice"):
        planned("nucleo-f446re", weights_in="ram")


@pytest.mark.parametrize(("board", "cores", "missing"), [("nucleo-f446re", 2, 1), ("pico2", 4, 2)])
def test_cores_that_a_board_lacks_are_refused(board, cores, missing):
    with pytest.raises(DoesNotFitError, match=f"is {missing} cores? more than") as refusal:
        planned(board, cores=cores)
    assert refusal.value.details["missing_cores"] == missing


def test_a_second_core_without_room_for_its_stack_is_left_out_or_refused():
    free = planned("pico2", context=128, cores=1, weights_in="flash", chunk=8)
    taken = free.ram_bytes - free.fast_ram_bytes - free.hot_code_bytes
    tight = {"context": 128, "chunk": 8, "reserve_ram_bytes": free.regions[1].size_bytes - taken}
    assert planned("pico2", **tight).cores == 1
    with pytest.raises(DoesNotFitError, match="With --cores 2, pico2 lacks 2,"):
        planned("pico2", cores=2, **tight)


def test_one_core_leaves_the_dma_alone_and_linux_has_neither_setting():
    assert not planned("pico", cores=1).streams and planned("pico").streams
    with pytest.raises(InputError, match="--threads"):
        planned("rpi5", cores=2)
