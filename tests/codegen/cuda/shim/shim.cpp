/* Runs CUDA on the CPU, as unkindly as CUDA allows. It proves logic, and nothing about speed.
 *
 * - Each thread is a fiber. A lane runs on until its warp must meet, and a warp until its block
 *   must. Lanes, warps and blocks go forwards or backwards by turns of a seeded coin.
 * - Threads that do not all reach the same barrier or shuffle are an error.
 * - Shared and new memory hold rubbish. The host cannot touch the GPU's memory.
 * - Nothing runs until the host waits. Only launches may be captured. Launch limits hold.
 */
#undef _FORTIFY_SOURCE /* it forbids a longjmp to another stack */
#include "cuda_runtime.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <map>
#include <memory>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
extern __attribute__((weak)) char __start_shim_shared[], __stop_shim_shared[];

/* What tests read and set. */
extern "C" {
struct {
    long calls, allocations, open_handles, launches, graph_launches, downloaded_bytes;
    long failing_call; /* this call of the API fails, and so does every later one; 0 is none */
    long skipped_line; /* a barrier on this line of shim_skipped_file does nothing */
} shim_counts;
const char *shim_skipped_file;
bool shim_left_error; /* a failed call of the application's own, which harms nothing else */
}

namespace {

const unsigned WARP = 32, MOST_THREADS = 1024;
const size_t STACK_BYTES = 64 << 10, PAGE = 64 << 10;

enum fiber_state { AT_WARP, AT_BLOCK, DONE };

struct fiber {
    jmp_buf home, paused;
    bool exists, fresh;
    fiber_state state;
    int line;
    unsigned shuffles;
    uint64_t offered[2]; /* by turns, since a lane may offer again before all have read */
    dim3 index;
};

struct entry {
    std::shared_ptr<shim_work> work;
    dim3 grid, threads; /* a grid of 0 is a copy, which runs once */
};

fiber fibers[MOST_THREADS], *current;
jmp_buf scheduler;
shim_work *running;
const char *error; /* it stays, like a real fault, until the last handle is closed */
std::map<char *, size_t> allocations;

cudaError_t fail(const char *message)
{
    error = error ? error : message;
    return shimError;
}

bool coin()
{
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return state >> 31;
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

void run_warp(fiber *lanes, unsigned count)
{
    for (bool meets = true; meets;) {
        const bool backwards = coin();
        meets = false;
        for (unsigned i = 0; i < count; i++) {
            resume(&lanes[backwards ? count - 1 - i : i]);
            meets |= current->state == AT_WARP;
        }
        meets = meets && together(lanes, count);
    }
}

dim3 index_in(dim3 sizes, unsigned flat)
{
    return dim3(flat % sizes.x, flat / sizes.x % sizes.y, flat / sizes.x / sizes.y);
}

void run_block()
{
    const unsigned count = blockDim.x * blockDim.y * blockDim.z, warps = (count + WARP - 1) / WARP;
    memset(__start_shim_shared, 0xA5, (size_t)(__stop_shim_shared - __start_shim_shared));
    for (unsigned i = 0; i < count; i++) {
        fibers[i].fresh = true;
        fibers[i].shuffles = 0;
        fibers[i].index = index_in(blockDim, i);
    }
    do {
        const bool backwards = coin();
        for (unsigned i = 0; i < warps && !error; i++) {
            const unsigned first = (backwards ? warps - 1 - i : i) * WARP;
            run_warp(fibers + first, count - first < WARP ? count - first : WARP);
        }
    } while (together(fibers, count) && fibers->state != DONE);
}

void run(const entry &next)
{
    running = next.work.get();
    gridDim = next.grid;
    blockDim = next.threads;
    const unsigned count = gridDim.x * gridDim.y * gridDim.z;
    const bool backwards = coin();
    if (!count) {
        running->run();
    }
    for (unsigned i = 0; i < count && !error; i++) {
        blockIdx = index_in(gridDim, backwards ? count - 1 - i : i);
        run_block();
    }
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

struct shim_graph {
    std::vector<entry> entries;
};

struct shim_stream : shim_graph {
    shim_graph *capture;
};

static shim_stream default_stream;
static bool capturing;

static shim_stream *or_default(cudaStream_t stream)
{
    return stream ? stream : &default_stream;
}

/* Every call that can fail begins with this. */
static cudaError_t enter(bool may_be_captured = false)
{
    const char *planted = getenv("SHIM_FAILING_CALL");
    if (++shim_counts.calls == (planted ? atol(planted) : shim_counts.failing_call)) {
        fail("a planted fault");
    }
    if (capturing && !may_be_captured) {
        fail("operation not permitted when stream is capturing");
    }
    return error ? shimError : cudaSuccess;
}

template <class Call> static void enqueue_copy(cudaStream_t stream, Call call)
{
    const entry copy = {std::make_shared<shim_call<Call>>(call), dim3(0), dim3()};
    or_default(stream)->entries.push_back(copy);
}

template <class Handle> static cudaError_t close_handle(Handle *handle)
{
    delete handle;
    shim_counts.open_handles--;
    return cudaSuccess;
}

int __dp4a(int a, int b, int sum)
{
    for (int shift = 0; shift < 32; shift += 8) {
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    }
    return sum;
}

void shim_barrier(bool whole_block, const char *file, int line)
{
    if (line != shim_counts.skipped_line || !strstr(file, shim_skipped_file)) {
        pause_at(whole_block ? AT_BLOCK : AT_WARP, line);
    }
}

uint64_t shim_shuffle(unsigned mask, uint64_t value, int apart)
{
    const unsigned turn = current->shuffles++ % 2;
    if (mask != ~0u || blockDim.x * blockDim.y * blockDim.z % WARP || (unsigned)apart >= WARP) {
        fail("a shuffle without a whole warp");
    }
    current->offered[turn] = value;
    pause_at(AT_WARP, -apart);
    return fibers[(current - fibers) ^ apart].offered[turn];
}

void shim_enqueue(dim3 grid, dim3 threads, cudaStream_t stream, shim_work *thread)
{
    const entry launch = {std::shared_ptr<shim_work>(thread), grid, threads};
    const unsigned count = threads.x * threads.y * threads.z;
    if (!count || count > MOST_THREADS || threads.z > 64 || grid.x - 1 >= 0x7FFFFFFFu ||
        grid.y - 1 >= 65535 || grid.z - 1 >= 65535) {
        fail("invalid configuration argument");
    }
    shim_stream *queue = or_default(stream);
    if (!enter(queue->capture)) {
        (queue->capture ? queue->capture : queue)->entries.push_back(launch);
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
    *device = cudaDeviceProp{"CPU shim", 8, 7};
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
    return close_handle(stream);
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

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int)
{
    if (enter() || !stream) {
        return fail("the default stream cannot be captured");
    }
    stream->capture = new shim_graph();
    shim_counts.open_handles++;
    capturing = true;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    *graph = stream->capture;
    stream->capture = NULL;
    capturing = false;
    return enter();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *runnable, cudaGraph_t graph, int)
{
    if (enter()) {
        return shimError;
    }
    *runnable = new shim_graph(*graph);
    shim_counts.open_handles++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream)
{
    std::vector<entry> &entries = or_default(stream)->entries;
    entries.insert(entries.end(), graph->entries.begin(), graph->entries.end());
    shim_counts.graph_launches++;
    return enter();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return close_handle(graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph)
{
    return close_handle(graph);
}
