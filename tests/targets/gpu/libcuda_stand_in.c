/* The calls that tileweld makes of the CUDA driver, under the declarations of NVIDIA's own header.
 * A "cubin" is a kernel's number and its count of arguments, and a launch calls back into Python. */
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 64 };

struct CUfunc_st { int32_t number, count, most_shared; };
struct CUgraphNode_st { CUfunction function; unsigned blocks, threads; int64_t arguments[MOST]; };
struct CUgraph_st { int count; struct CUgraphNode_st nodes[MOST]; };
struct CUgraphExec_st { CUgraph source; struct CUgraph_st copy; };

void (*on_launch)(int number, unsigned blocks, unsigned threads, const int64_t *arguments, CUstream stream);
int launches, instantiated, alive, updates;
static _Thread_local CUcontext current;

#define REQUIRE(x) if (!(x)) return CUDA_ERROR_INVALID_VALUE

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int number) { *device = number; return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *made, CUdevice device) { *made = malloc(1); return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char **text) { *text = "invalid argument"; return CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    REQUIRE(current);
    *module = memcpy(calloc(1, sizeof(struct CUfunc_st)), image, 2 * sizeof(int32_t));
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)module;
    return strlen(name) > 1 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    function->most_shared = value;
    return CUDA_SUCCESS;
}

static CUresult set(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *p) {
    REQUIRE(current && p->gridDimX && p->gridDimY * p->gridDimZ * p->blockDimY * p->blockDimZ == 1);
    REQUIRE(p->sharedMemBytes == p->func->most_shared && !p->extra && !p->kern && !p->ctx);
    *node = (struct CUgraphNode_st){p->func, p->gridDimX, p->blockDimX};
    for (int n = 0; n < p->func->count; n++) memcpy(&node->arguments[n], p->kernelParams[n], 8);
    return CUDA_SUCCESS;
}

static void run(CUgraphNode x, CUstream stream) {
    on_launch(x->function->number, x->blocks, x->threads, x->arguments, stream);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    struct CUgraphNode_st node;
    REQUIRE(!set(&node, &(CUDA_KERNEL_NODE_PARAMS){f, gx, gy, gz, bx, by, bz, shared, arguments, extra}));
    launches++;
    run(&node, stream);
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    *graph = calloc(1, sizeof **graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *p) {
    REQUIRE(graph->count ? count == 1 && *after == &graph->nodes[graph->count - 1] : count == 0);
    return set(*node = &graph->nodes[graph->count++], p);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    REQUIRE(!flags);
    *(*ready = malloc(sizeof **ready)) = (struct CUgraphExec_st){graph, *graph};
    instantiated++, alive++;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec ready, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *p) {
    REQUIRE(node >= ready->source->nodes && node < ready->source->nodes + ready->source->count);
    updates++;
    return set(&ready->copy.nodes[node - ready->source->nodes], p);
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    REQUIRE(current);
    launches++;
    for (int n = 0; n < ready->copy.count; n++) run(&ready->copy.nodes[n], stream);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) { free(ready), alive--; return CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) { free(graph); return CUDA_SUCCESS; }
