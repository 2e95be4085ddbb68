/* The GPU's memory during one launch, with caches as stale as CUDA allows.
 *
 * A block sees the memory as the launch found it, and its own writes. A fence publishes those, and
 * shows the block all that is published. What a block never publishes lands when the launch ends.
 * Only atomics and polls are coherent. It copies the whole allocation often, so it suits small ones.
 */
#ifndef SHIM_LAZY_MEMORY_H
#define SHIM_LAZY_MEMORY_H

#include <string.h>

#include <algorithm>
#include <utility>
#include <vector>

class lazy_memory {
public:
    typedef std::vector<char> bytes;

    struct view {
        bytes seen;   /* while another block has the allocation itself */
        bytes fenced; /* what it saw at its last fence */
    };

    lazy_memory(char *memory_, size_t size) : memory(memory_), first(memory, memory + size)
    {
        published = first;
    }

    ~lazy_memory()
    {
        std::copy(published.begin(), published.end(), memory);
        for (const auto &write : late) {
            memory[write.first] = write.second;
        }
    }

    view first_view() const { return view{first, first}; }
    ptrdiff_t to_first_view() const { return first.data() - memory; }
    template <class T> T *coherent(T *at) { return (T *)&published[(const char *)at - memory]; }

    void switch_view(view *from, const view &to)
    {
        if (from) {
            from->seen.assign(memory, memory + first.size());
        }
        std::copy(to.seen.begin(), to.seen.end(), memory);
    }

    void fence(view &own)
    {
        each_write(own, [&](size_t at) { published[at] = memory[at]; });
        own.fenced = published;
        std::copy(published.begin(), published.end(), memory);
    }

    void end_block(const view &own)
    {
        each_write(own, [&](size_t at) { late.emplace_back(at, memory[at]); });
    }

private:
    template <class Take> void each_write(const view &own, Take take) const
    {
        const size_t run = 256; /* allocations are whole runs */
        for (size_t start = 0; start < first.size(); start += run) {
            const bool differs = memcmp(memory + start, &own.fenced[start], run);
            for (size_t at = start; differs && at < start + run; at++) {
                if (memory[at] != own.fenced[at]) {
                    take(at);
                }
            }
        }
    }

    char *memory;
    bytes first, published;
    std::vector<std::pair<size_t, char>> late;
};

#endif
