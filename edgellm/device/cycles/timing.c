/* SPDX-License-Identifier: MIT */
/* The clock of the cycle model: slow memories with their caches and buses, and two cores.
 * timed_machine.py loads this, and mirrors the types down to `settings`.
 *
 * What a program computes does not depend on time, so each core runs ahead and queues its events.
 * They are then played in the order of the cores' clocks. Times are in hundredths of a cycle.
 */
#include <stddef.h>
#include <stdint.h>

#define MAX_MEMORIES 16
#define MAX_CACHE_LINES 32768u
#define EDGES 65536u
#define QUEUE (1u << 20)
#define MAILBOX 8u
#define NO_CACHE 255u
#define MARKED 0x80000000u /* in a block's cost: it starts a reading of the counter */

typedef struct {
    uint32_t origin, size, line_bytes;
    uint32_t next, other, next_code, write; /* for a line */
    uint32_t bus, code_cache, data_cache;
} memory;

typedef struct {
    uint32_t sets, ways;
} geometry;

typedef struct {
    uint32_t (*cost)(uint32_t before, uint32_t before_size, uint32_t address, uint32_t size);
    void (*mark)(uint64_t time);
    uint32_t wrong_guess, waking, n_memories;
    memory memories[MAX_MEMORIES];
    geometry caches[MAX_MEMORIES];
} settings;

enum { FETCH, READ, WRITE, SEND, RECEIVE, STREAM, STREAM_WAIT };

typedef struct {
    uint64_t work;
    uint32_t address, size;
    uint8_t kind, memory;
} event;

typedef struct {
    uint64_t work, stalled; /* its clock is their sum */
    uint32_t cycle;         /* how long one takes: more while the other core works too */
    uint32_t block, block_size;
    uint32_t first, end, sent, received;
    uint64_t sent_at[MAILBOX];
    event queue[QUEUE];
} core;

typedef struct {
    uint32_t number;
    uint8_t memory, valid, dirty;
} line;

static settings given;
static core cores[2];
static int forked; /* core 1 may have work that it has not yet run */
static line lines[MAX_MEMORIES][MAX_CACHE_LINES];
static struct {
    uint64_t free_at, stream_end;
    uint32_t next_address;
} buses[MAX_MEMORIES];
static struct {
    uint32_t before, address, size, cost;
} edges[EDGES];
static struct {
    uint32_t next, sure;
} guesses[EDGES];

/* Moves the line to the front of its set. Returns zero on a miss, with what that evicted. */
static int look_up(uint32_t cache, line wanted, line *evicted)
{
    const geometry shape = given.caches[cache];
    line *set = &lines[cache][wanted.number % shape.sets * shape.ways];
    uint32_t way = 0;
    int hit;
    while (!(hit = set[way].valid && set[way].number == wanted.number) && way + 1u < shape.ways) {
        way++;
    }
    *evicted = set[way];
    wanted.dirty |= hit && set[way].dirty;
    for (; way; way--) {
        set[way] = set[way - 1u];
    }
    set[0] = wanted;
    return hit;
}

/* Returns when the transfer ends. It goes before a stream, which must then seek again. */
static uint64_t transfer(const memory *in, uint64_t now, uint32_t cost)
{
    uint64_t start = now > buses[in->bus].free_at ? now : buses[in->bus].free_at;
    if (start < buses[in->bus].stream_end) {
        start += in->next / 4u; /* half of the word that is under way */
        cost = cost > in->other ? cost : in->other;
        buses[in->bus].stream_end += cost + in->other - in->next;
    }
    return buses[in->bus].free_at = start + cost;
}

static uint64_t touch(const event *e, uint32_t number, uint64_t now)
{
    const memory *in = &given.memories[e->memory];
    const uint32_t cache = e->kind == FETCH ? in->code_cache : in->data_cache;
    uint32_t *next_address = &buses[in->bus].next_address;
    uint32_t cost = e->kind == FETCH ? in->next_code : in->next;
    if (cache != NO_CACHE) {
        const line wanted = {number, e->memory, 1, e->kind == WRITE};
        line evicted;
        if (look_up(cache, wanted, &evicted)) {
            return now;
        }
        if (evicted.dirty) {
            const memory *home = &given.memories[evicted.memory];
            now = transfer(home, now, home->write);
            buses[home->bus].next_address = 0;
        }
    } else if (e->kind == WRITE) {
        return transfer(in, now, in->write);
    }
    cost = number * in->line_bytes == *next_address ? cost : in->other;
    *next_address = (number + 1u) * in->line_bytes;
    return transfer(in, now, cost);
}

static void play(core *self, core *other, const event *e)
{
    const memory *in = &given.memories[e->memory];
    const uint64_t now = e->work + self->stalled;
    uint64_t until = now;
    if (e->kind == SEND) {
        self->sent_at[self->sent++ % MAILBOX] = now;
    } else if (e->kind == RECEIVE) {
        until = other->sent_at[self->received++ % MAILBOX] + given.waking;
    } else if (e->kind == STREAM) {
        const uint64_t start = now > buses[in->bus].free_at ? now : buses[in->bus].free_at;
        buses[in->bus].stream_end =
            start + in->other - in->next + (uint64_t)e->size * in->next / in->line_bytes;
        buses[in->bus].next_address = 0;
    } else if (e->kind == STREAM_WAIT) {
        until = buses[in->bus].stream_end;
    } else {
        const uint32_t last = (e->address + e->size - 1u) / in->line_bytes;
        for (uint32_t number = e->address / in->line_bytes; number <= last; number++) {
            until = touch(e, number, until);
        }
    }
    self->stalled += until > now ? until - now : 0u;
}

static uint64_t next_time(const core *self, const core *other)
{
    const event *e = &self->queue[self->first % QUEUE];
    if (self->first == self->end || (e->kind == RECEIVE && self->received == other->sent)) {
        return UINT64_MAX;
    }
    return e->work + self->stalled;
}

static void play_all(void)
{
    for (;;) {
        const uint64_t times[2] = {next_time(cores, cores + 1), next_time(cores + 1, cores)};
        const int id = times[1] < times[0];
        if (times[id] == UINT64_MAX) {
            return;
        }
        play(&cores[id], &cores[!id], &cores[id].queue[cores[id].first++ % QUEUE]);
        if (cores[id].first == cores[id].end) { /* which keeps the queue's memory small */
            cores[id].first = cores[id].end = 0;
        }
    }
}

void timing_event(uint32_t id, uint32_t kind, uint32_t address, uint32_t size);
void timing_event(uint32_t id, uint32_t kind, uint32_t address, uint32_t size)
{
    core *self = &cores[id];
    event e = {self->work, address, size, (uint8_t)kind, 0};
    if (kind != SEND && kind != RECEIVE) {
        while (address - given.memories[e.memory].origin >= given.memories[e.memory].size) {
            if (++e.memory >= given.n_memories) {
                return;
            }
        }
    } else if (id == 0u) {
        forked = kind == SEND;
        self->cycle = forked ? cores[1].cycle : 100u;
    }
    self->queue[self->end++ % QUEUE] = e;
    if (!forked || self->end - self->first == QUEUE) {
        play_all();
    }
}

void timing_start(const settings *values, uint32_t shared_cycle);
void timing_start(const settings *values, uint32_t shared_cycle)
{
    const volatile uint8_t *from = (const volatile uint8_t *)values; /* there is no memcpy */
    for (size_t i = 0; i < sizeof given; i++) {
        ((uint8_t *)&given)[i] = from[i];
    }
    cores[0].cycle = 100u;
    cores[1].cycle = shared_cycle;
}

/* Each block is expected to go where it went before, until it has twice gone elsewhere. */
static int guessed(uint32_t before, uint32_t address)
{
    const uint32_t slot = before / 2u % EDGES;
    const int right = guesses[slot].next == address;
    if (!right && !guesses[slot].sure) {
        guesses[slot].next = address;
    }
    guesses[slot].sure = (uint32_t)right;
    return right;
}

void timing_block(void *engine, uint64_t address, uint32_t size, uintptr_t id);
void timing_block(void *engine, uint64_t address, uint32_t size, uintptr_t id)
{
    core *self = &cores[id];
    const uint32_t at = (uint32_t)address, slot = (at / 2u + self->block * 20011u) % EDGES;
    (void)engine;
    if (edges[slot].before != self->block || edges[slot].address != at
        || edges[slot].size != size) {
        edges[slot].cost = given.cost(self->block, self->block_size, at, size);
        edges[slot].before = self->block;
        edges[slot].address = at;
        edges[slot].size = size;
    }
    uint32_t cycles = edges[slot].cost & ~MARKED;
    if (edges[slot].cost & MARKED) {
        play_all();
        given.mark(self->work + self->stalled);
    }
    if (given.wrong_guess && !guessed(self->block + self->block_size, at)) {
        cycles += given.wrong_guess;
    }
    if (given.n_memories) {
        timing_event((uint32_t)id, FETCH, at, size);
    }
    self->work += (uint64_t)cycles * self->cycle;
    self->block = at;
    self->block_size = size;
}

#define UNICORN_WRITE 17

void timing_access(void *engine, int type, uint64_t address, int size, int64_t value, uintptr_t id);
void timing_access(void *engine, int type, uint64_t address, int size, int64_t value, uintptr_t id)
{
    (void)engine;
    (void)value;
    timing_event((uint32_t)id, type == UNICORN_WRITE ? WRITE : READ, (uint32_t)address,
        (uint32_t)size);
}
