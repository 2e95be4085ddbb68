/* Runs CUDA on the CPU, as unkindly as CUDA allows. It proves logic, and nothing about speed.
 *
 * - Each thread is a fiber. A lane runs on until its warp must meet, and a warp until its block
 *   must. Lanes, warps and blocks go forwards or backwards by turns of a seeded coin.
 * - Three blocks run at once, in bursts of random length. If all of them wait, that is an error.
 * - Threads that do not all reach the same barrier, shuffle or mma are an error.
 * - Shared and new memory hold rubbish. The host cannot touch the GPU's memory.
 * - Nothing runs until the host waits. Launch limits hold.
 * - On request, blocks see each other's writes only through fences: see lazy_memory.h.
 */
#undef _FORTIFY_SOURCE /* it forbids a longjmp to another stack */
#include "cuda_runtime.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "lazy_memory.h"
#include "mma.h"

ptrdiff_t shim_to_first_view;
dim3 threadIdx, blockIdx, blockDim, gridDim;
extern __attribute__((weak)) char __start_shim_shared[], __stop_shim_shared[];

/* What tests read and set. */
extern "C" {
struct {
    long calls, allocations, open_handles, launches, mmas, downloaded_bytes;
    long failing_call; /* this call of the API fails, and so does every later one; 0 is none */
    long skipped_line; /* a barrier, fence or poll on this line of shim_skipped_file does nothing */
    long has_lazy_memory;
} shim_counts;
const char *shim_skipped_file;
bool shim_left_error; /* a failed call of the application's own, which harms nothing else */
}

namespace {

const unsigned WARP = 32, MOST_THREADS = 1024, RESIDENT_BLOCKS = 3;
const int MMA_LINE = -1000;
const size_t STACK_BYTES = 64 << 10, PAGE = 64 << 10;

enum fiber_state { READY, POLLING, AT_WARP, AT_BLOCK, DONE };

struct fiber {
    jmp_buf home, paused;
    bool exists, fresh;
    fiber_state state;
    int line;
    unsigned shuffles;
    uint64_t offered[2]; /* by turns, since a lane may offer again before all have read */
    mma_fragments mma;
    dim3 index;
};

struct block {
    fiber fibers[MOST_THREADS];
    dim3 index;
    std::vector<char> shared;
    lazy_memory::view view;
    bool is_running;
    long stuck_at; /* the count of atomics when it last polled in vain */
};

struct entry {
    std::shared_ptr<shim_work> work;
    dim3 grid, threads; /* a grid of 0 is a copy, which runs once */
};

block blocks[RESIDENT_BLOCKS], *present;
fiber *current;
long atomics;
std::unique_ptr<lazy_memory> lazy;
jmp_buf scheduler;
shim_work *running;
const char *error; /* it stays, like a real fault, until the last handle is closed */
std::map<char *, size_t> allocations;

cudaError_t fail(const char *message)
{
    error = error ? error : message;
    return shimError;
}

unsigned die(unsigned sides)
{
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return (state >> 16) * sides >> 16;
}

bool coin()
{
    return die(2);
}

bool is_skipped(const char *file, int line)
{
    return line == shim_counts.skipped_line && strstr(file, shim_skipped_file);
}

void pause_at(fiber_state state, int line)
{
    current->state = state;
    current->line = line;
    if (!_setjmp(current->paused)) {
        _longjmp(scheduler, 1);
    }
}

void fiber_main()
{
    _setjmp(current->home);
    running->run();
    pause_at(DONE, 0);
}

__attribute__((noinline)) void resume(fiber *next)
{
    current = next;
    threadIdx = next->index;
    if (_setjmp(scheduler)) {
        return;
    }
    const bool fresh = current->fresh;
    current->fresh = false;
    if (current->exists) {
        _longjmp(fresh ? current->home : current->paused, 1);
    }
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    current->exists = true;
    setcontext(&context);
}

bool together(const fiber *first, unsigned count)
{
    for (unsigned i = 1; i < count; i++) {
        if (first[i].state != first->state || first[i].line != first->line) {
            fail("threads wait at different barriers, or some have left");
        }
    }
    return !error;
}

void release(fiber *first, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        first[i].state = READY;
    }
}

/* Returns false if a lane is left polling. */
bool run_warp(fiber *lanes, unsigned count)
{
    for (;;) {
        const bool backwards = coin();
        bool meets = false, polls = false;
        for (unsigned i = 0; i < count && !error; i++) {
            fiber *lane = &lanes[backwards ? count - 1 - i : i];
            if (lane->state <= POLLING) {
                resume(lane);
            }
            meets |= lane->state == AT_WARP;
            polls |= lane->state == POLLING;
        }
        if (polls || !meets || !together(lanes, count)) {
            return !polls;
        }
        if (lanes->line == MMA_LINE) {
            run_mma([=](unsigned lane) -> mma_fragments & { return lanes[lane].mma; });
            shim_counts.mmas++;
        }
        release(lanes, count);
    }
}

dim3 index_in(dim3 sizes, unsigned flat)
{
    return dim3(flat % sizes.x, flat / sizes.x % sizes.y, flat / sizes.x / sizes.y);
}

unsigned count_of(dim3 sizes)
{
    return sizes.x * sizes.y * sizes.z;
}

void switch_to(block *next)
{
    if (next == present) {
        return;
    }
    if (present) {
        present->shared.assign(__start_shim_shared, __stop_shim_shared);
    }
    std::copy(next->shared.begin(), next->shared.end(), __start_shim_shared);
    if (lazy) {
        lazy->switch_view(present ? &present->view : NULL, next->view);
    }
    present = next;
    blockIdx = next->index;
}

void start_block(block *next, dim3 index)
{
    next->index = index;
    next->shared.assign((size_t)(__stop_shim_shared - __start_shim_shared), (char)0xA5);
    next->is_running = true;
    next->stuck_at = -1;
    if (lazy) {
        next->view = lazy->first_view();
    }
    for (unsigned i = 0; i < count_of(blockDim); i++) {
        next->fibers[i].fresh = true;
        next->fibers[i].state = READY;
        next->fibers[i].shuffles = 0;
        next->fibers[i].index = index_in(blockDim, i);
    }
}

/* Takes the present block to its next barrier. Returns false if it has ended, or polls. */
bool advance_block()
{
    const unsigned count = count_of(blockDim), warps = (count + WARP - 1) / WARP;
    const bool backwards = coin();
    bool polls = false;
    for (unsigned i = 0; i < warps && !error; i++) {
        const unsigned first = (backwards ? warps - 1 - i : i) * WARP;
        polls |= !run_warp(present->fibers + first, std::min(count - first, WARP));
    }
    if (polls) {
        present->stuck_at = atomics;
        return false;
    }
    if (together(present->fibers, count) && present->fibers->state != DONE) {
        release(present->fibers, count);
        return true;
    }
    if (lazy) {
        lazy->end_block(present->view);
    }
    present->is_running = false;
    present = NULL;
    return false;
}

void run_grid()
{
    const unsigned count = count_of(gridDim);
    const bool backwards = coin();
    for (unsigned started = 0; !error;) {
        std::vector<block *> able;
        bool any_runs = false;
        for (block &each : blocks) {
            if (!each.is_running && started < count) {
                start_block(&each, index_in(gridDim, backwards ? count - 1 - started : started));
                started++;
            }
            any_runs |= each.is_running;
            if (each.is_running && each.stuck_at != atomics) {
                able.push_back(&each);
            }
        }
        if (able.empty()) {
            if (any_runs) {
                fail("every running block waits for another");
            }
            break;
        }
        switch_to(able[die((unsigned)able.size())]);
        for (unsigned burst = 1u << die(6); burst && advance_block(); burst--) {
        }
    }
    present = NULL;
    for (block &each : blocks) {
        each.is_running = false;
    }
}

void run(const entry &next)
{
    running = next.work.get();
    gridDim = next.grid;
    blockDim = next.threads;
    if (!count_of(gridDim)) {
        running->run();
        return;
    }
    if (shim_counts.has_lazy_memory) {
        lazy.reset(new lazy_memory(allocations.begin()->first, allocations.begin()->second));
        shim_to_first_view = lazy->to_first_view();
    }
    run_grid();
    lazy.reset();
    shim_to_first_view = 0;
}

size_t in_pages(size_t size)
{
    return (size + PAGE - 1) / PAGE * PAGE;
}

/* An allocation ends where its pages do, and the page after it is never opened. */
char *pages_of(char *memory)
{
    return memory - (uintptr_t)memory % PAGE;
}

void protect(int access)
{
    for (const auto &each : allocations) {
        mprotect(pages_of(each.first), in_pages(each.second), access);
    }
}

bool on_gpu(const void *start, size_t size)
{
    for (const auto &each : allocations) {
        if ((uintptr_t)start - (uintptr_t)each.first <= each.second) {
            return (const char *)start + size <= each.first + each.second;
        }
    }
    return false;
}

} // namespace

struct shim_stream {
    std::vector<entry> entries;
};

static shim_stream default_stream;

static shim_stream *or_default(cudaStream_t stream)
{
    return stream ? stream : &default_stream;
}

/* Every call that can fail begins with this. */
static cudaError_t enter()
{
    const char *planted = getenv("SHIM_FAILING_CALL");
    if (++shim_counts.calls == (planted ? atol(planted) : shim_counts.failing_call)) {
        fail("a planted fault");
    }
    return error ? shimError : cudaSuccess;
}

template <class Call> static void enqueue_copy(cudaStream_t stream, Call call)
{
    const entry copy = {std::make_shared<shim_call<Call>>(call), dim3(0), dim3()};
    or_default(stream)->entries.push_back(copy);
}

int __dp4a(int a, int b, int sum)
{
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    }
    return sum;
}

int __dp2a_lo(int a, int b, int sum)
{
    return sum + (int16_t)a * (int8_t)b + (int16_t)(a >> 16) * (int8_t)(b >> 8);
}

/* Each lane offers its value as in a shuffle, and then reads all the others. */
template <class Join> static int reduce_warp(unsigned mask, int value, Join join)
{
    const unsigned turn = current->shuffles % 2;
    shim_shuffle(mask, (uint64_t)value, 0);
    for (unsigned apart = 1; apart < WARP; apart++) {
        value = join(value, (int)present->fibers[(current - present->fibers) ^ apart].offered[turn]);
    }
    return value;
}

int __reduce_add_sync(unsigned mask, int value)
{
    return reduce_warp(mask, value, [](int a, int b) { return (int)((unsigned)a + (unsigned)b); });
}

int __reduce_max_sync(unsigned mask, int value)
{
    return reduce_warp(mask, value, [](int a, int b) { return std::max(a, b); });
}

void __trap()
{
    fail("a kernel trapped");
    pause_at(DONE, 0);
}

unsigned atomicAdd(unsigned *counter, unsigned value)
{
    unsigned *coherent = lazy ? lazy->coherent(counter) : counter;
    atomics++;
    return (*coherent += value) - value;
}

uint32_t shim_poll(const uint32_t *counter, const char *file, int line)
{
    return is_skipped(file, line) ? UINT32_MAX : *(lazy ? lazy->coherent(counter) : counter);
}

void el_pause()
{
    pause_at(POLLING, 0);
}

void shim_fence(const char *file, int line)
{
    if (lazy && !is_skipped(file, line)) {
        lazy->fence(present->view);
    }
}

void el_prefetch(const void *memory)
{
    if (!on_gpu(memory, 1)) {
        fail("a prefetch outside the allocation");
    }
}

int4 el_mma(int4 a, int2 b)
{
    if (count_of(blockDim) % WARP) {
        fail("an mma without a whole warp");
    }
    current->mma = mma_fragments{{a.x, a.y, a.z, a.w}, {b.x, b.y}, {}};
    static const bool swaps = getenv("SHIM_SWAPS_FRAGMENTS"); /* a planted fault */
    if (swaps) {
        std::swap(current->mma.a[1], current->mma.a[2]);
    }
    pause_at(AT_WARP, MMA_LINE);
    const int *d = current->mma.d;
    return make_int4(d[0], d[1], d[2], d[3]);
}

void shim_barrier(bool whole_block, const char *file, int line)
{
    if (!is_skipped(file, line)) {
        pause_at(whole_block ? AT_BLOCK : AT_WARP, line);
    }
}

uint64_t shim_shuffle(unsigned mask, uint64_t value, int apart)
{
    const unsigned turn = current->shuffles++ % 2;
    if (mask != ~0u || count_of(blockDim) % WARP || (unsigned)apart >= WARP) {
        fail("a shuffle without a whole warp");
    }
    current->offered[turn] = value;
    pause_at(AT_WARP, -apart);
    return present->fibers[(current - present->fibers) ^ apart].offered[turn];
}

void shim_enqueue(dim3 grid, dim3 threads, cudaStream_t stream, shim_work *thread)
{
    const entry launch = {std::shared_ptr<shim_work>(thread), grid, threads};
    const unsigned count = threads.x * threads.y * threads.z;
    if (!count || count > MOST_THREADS || threads.z > 64 || grid.x - 1 >= 0x7FFFFFFFu ||
        grid.y - 1 >= 65535 || grid.z - 1 >= 65535) {
        fail("invalid configuration argument");
    }
    if (!enter()) {
        or_default(stream)->entries.push_back(launch);
        shim_counts.launches++;
    }
}

const char *cudaGetErrorString(cudaError_t)
{
    return error ? error : "the application's error";
}

cudaError_t cudaGetLastError()
{
    const cudaError_t result = error || shim_left_error ? shimError : cudaSuccess;
    shim_left_error = false;
    error = shim_counts.open_handles ? error : NULL;
    return result;
}

cudaError_t cudaGetDevice(int *index)
{
    *index = 0;
    return enter();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *device, int)
{
    *device = cudaDeviceProp{"CPU shim", 8, 7, 2, 256 << 10};
    return enter();
}

cudaError_t shim_describe(int *field, int value)
{
    *field = value;
    return enter();
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
    if (enter()) {
        return shimError;
    }
    size = (size + 255) / 256 * 256;
    char *pages =
        (char *)mmap(NULL, in_pages(size) + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *start = pages_of(pages + PAGE - 1) + in_pages(size) - size;
    allocations[start] = size;
    mprotect(pages_of(start), in_pages(size), PROT_WRITE);
    memset(start, 0xA5, size);
    protect(PROT_NONE);
    shim_counts.allocations++;
    shim_counts.open_handles++;
    *memory = start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    munmap(pages_of((char *)memory), in_pages(allocations.at((char *)memory)));
    allocations.erase((char *)memory);
    shim_counts.open_handles--;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream)
{
    if (enter() || !on_gpu(to, size)) {
        return fail("invalid argument");
    }
    enqueue_copy(stream, [=] { memset(to, value, size); });
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
    cudaStream_t stream)
{
    if (enter() || on_gpu(to, size) != (kind != cudaMemcpyDeviceToHost) ||
        on_gpu(from, size) != (kind != cudaMemcpyHostToDevice)) {
        return fail("invalid argument");
    }
    enqueue_copy(stream, [=] { memcpy(to, from, size); });
    shim_counts.downloaded_bytes += kind == cudaMemcpyDeviceToHost ? (long)size : 0;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned)
{
    if (enter()) {
        return shimError;
    }
    *stream = new shim_stream();
    shim_counts.open_handles++;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    delete stream;
    shim_counts.open_handles--;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    std::vector<entry> &entries = or_default(stream)->entries;
    enter();
    protect(PROT_READ | PROT_WRITE);
    for (size_t i = 0; i < entries.size() && !error; i++) {
        run(entries[i]);
    }
    protect(PROT_NONE);
    entries.clear();
    return error ? shimError : cudaSuccess;
}
