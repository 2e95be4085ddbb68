/* As much of CUDA as the backend uses, for a C++ compiler. shim.cpp runs the kernels on the CPU. */
#ifndef SHIM_CUDA_RUNTIME_H
#define SHIM_CUDA_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
/* Each block has its own copy of the whole section, which starts as rubbish. GCC ignores a section
 * inside a template, so nothing may be declared shared there. */
#define __shared__ static __attribute__((section("shim_shared")))

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x_ = 1, unsigned y_ = 1, unsigned z_ = 1) : x(x_), y(y_), z(z_) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

struct __align__(16) int4 {
    int x, y, z, w;
};

struct __align__(8) int2 {
    int x, y;
};

inline int2 make_int2(int x, int y)
{
    return int2{x, y};
}

inline int4 make_int4(int x, int y, int z, int w)
{
    return int4{x, y, z, w};
}

inline int __clz(int value)
{
    return value ? __builtin_clz((unsigned)value) : 32;
}

int __dp4a(int a, int b, int sum);
int __dp2a_lo(int a, int b, int sum);
int __reduce_add_sync(unsigned mask, int value);
int __reduce_max_sync(unsigned mask, int value);
void __trap();
unsigned atomicAdd(unsigned *counter, unsigned value);

extern ptrdiff_t shim_to_first_view; /* from the GPU's memory to how the launch found it */
template <class T> T __ldg(const T *pointer)
{
    return *(const T *)((const char *)pointer + shim_to_first_view);
}

void shim_fence(const char *file, int line);
#define __threadfence() shim_fence(__FILE__, __LINE__)

/* In place of el_instructions.cuh. */
#define el_thread_index() (threadIdx.x)
int4 el_mma(int4 a, int2 b);
void el_prefetch(const void *memory);
uint32_t shim_poll(const uint32_t *counter, const char *file, int line);
#define el_poll(counter) shim_poll(counter, __FILE__, __LINE__)
void el_pause();

void shim_barrier(bool whole_block, const char *file, int line);
uint64_t shim_shuffle(unsigned mask, uint64_t value, int apart);
#define __syncthreads() shim_barrier(true, __FILE__, __LINE__)
#define __syncwarp() shim_barrier(false, __FILE__, __LINE__)

template <class T> T __shfl_xor_sync(unsigned mask, T value, int apart)
{
    return (T)shim_shuffle(mask, (uint64_t)value, apart);
}

struct shim_work {
    virtual void run() = 0;
    virtual ~shim_work() {}
};

template <class Call> struct shim_call : shim_work {
    Call call;
    explicit shim_call(Call call_) : call(call_) {}
    void run() override { call(); }
};

typedef struct shim_stream *cudaStream_t;
void shim_enqueue(dim3 grid, dim3 threads, cudaStream_t stream, shim_work *thread);

/* The arguments are copied now, and the kernel runs when the host next waits. */
template <class Kernel, class... Arguments>
void shim_launch(Kernel kernel, dim3 grid, dim3 threads, cudaStream_t stream,
    Arguments... arguments)
{
    const auto call = [=] { kernel(arguments...); };
    shim_enqueue(grid, threads, stream, new shim_call<decltype(call)>(call));
}
#define EL_LAUNCH(kernel, ...) shim_launch(kernel, __VA_ARGS__)

enum cudaError_t { cudaSuccess, shimError };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaStreamNonBlocking = 1 };

struct cudaDeviceProp {
    char name[256];
    int major, minor, multiProcessorCount, l2CacheSize;
};

struct cudaFuncAttributes {
    int ptxVersion;
};

const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDevice(int *index);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *device, int index);
cudaError_t cudaMalloc(void **memory, size_t size);
cudaError_t cudaFree(void *memory);
cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
    cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t shim_describe(int *field, int value);

#ifdef __CUDA_ARCH__
template <class Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, Kernel)
{
    return shim_describe(&attributes->ptxVersion, __CUDA_ARCH__ / 10);
}
#endif

/* With two processors, that is one block more than the shim runs at once. */
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Kernel, int, size_t)
{
    return shim_describe(blocks, 2);
}

#endif
