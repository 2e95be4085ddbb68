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
/* Blocks run one at a time, and the whole section is spoilt before each. */
#define __shared__ static __attribute__((section("shim_shared")))

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x_ = 1, unsigned y_ = 1, unsigned z_ = 1) : x(x_), y(y_), z(z_) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

struct __align__(16) int4 {
    int x, y, z, w;
};

inline int4 make_int4(int x, int y, int z, int w)
{
    return int4{x, y, z, w};
}

inline int __clz(int value)
{
    return value ? __builtin_clz((unsigned)value) : 32;
}

int __dp4a(int a, int b, int sum);
#define __ldg(pointer) (*(pointer))

void shim_barrier(bool whole_block, const char *file, int line);
uint64_t shim_shuffle(unsigned mask, uint64_t value, int apart);
#define __syncthreads() shim_barrier(true, __FILE__, __LINE__)
#define __syncwarp() shim_barrier(false, __FILE__, __LINE__)
#define __shfl_xor_sync(mask, value, apart) \
    ((decltype(value))shim_shuffle(mask, (uint64_t)value, apart))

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
typedef struct shim_graph *cudaGraph_t, *cudaGraphExec_t;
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

#define CUDART_VERSION 13000
enum cudaError_t { cudaSuccess, shimError };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaStreamNonBlocking = 1, cudaStreamCaptureModeThreadLocal = 1 };

struct cudaDeviceProp {
    char name[256];
    int major, minor;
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
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *runnable, cudaGraph_t graph, int flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph);

#endif
