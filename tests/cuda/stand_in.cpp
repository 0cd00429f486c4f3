// A stand-in for libcuda.so.1, so that NVIDIA's bindings and all the engine's code run without a
// GPU.
//
// It is compiled against NVIDIA's cuda.h, and is stricter than the driver: a stream does nothing
// until it is waited for, new memory is full of junk and ends at a guard page, and copies must be
// from pinned memory. A kernel must be in the cubin, and then its host build runs.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
#define STARTED REQUIRE(started_in == getpid(), NOT_INITIALIZED)
#define IN_CONTEXT                                          \
    STARTED;                                                \
    REQUIRE(pushed &&retained, INVALID_CONTEXT);            \
    if (const char *name = getenv("STAND_IN_FAILING_CALL")) \
    REQUIRE(strncmp(__func__, name, strlen(name)), ECC_UNCORRECTABLE)

typedef std::vector<std::function<void()>> Queue;
struct CUctx_st {};
struct CUstream_st {
    Queue queue;
};
struct CUevent_st {
    Queue queue;
};
struct CUfunc_st {
    void *kernel;
    void (*run_grid)(void *, unsigned, unsigned, unsigned, void **);
    std::string name;
};
struct CUmod_st {
    std::string image;
    std::map<std::string, CUfunc_st> functions;
};

namespace {
const size_t PAGE = 4096, MULTIPROCESSORS = 2;
pid_t started_in;
CUctx_st context;
thread_local int pushed;
std::atomic<long> retained, handles;
std::mutex lock;

struct Memory {
    std::map<char *, size_t> live;

    static size_t whole_pages(size_t size) { return (size + PAGE - 1) / PAGE * PAGE; }

    char *allocate(size_t size) {
        size_t span = whole_pages(size);
        char *start = (char *)mmap(
            0, span + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0
        );
        mprotect(start + span, PAGE, PROT_NONE);
        madvise(start, span, MADV_DONTFORK);
        start += (span - size) / 256 * 256;
        std::lock_guard<std::mutex> held(lock);
        live[start] = size;
        return (char *)memset(start, 0xa5, size);
    }

    CUresult free(char *start) {
        std::lock_guard<std::mutex> held(lock);
        REQUIRE(live.count(start), INVALID_VALUE);
        munmap((void *)((size_t)start / PAGE * PAGE), whole_pages(live[start]) + PAGE);
        live.erase(start);
        return CUDA_SUCCESS;
    }

    bool holds(const void *start, size_t size) {
        std::lock_guard<std::mutex> held(lock);
        auto found = live.upper_bound((char *)start);
        return found-- != live.begin() && (char *)start + size <= found->first + found->second;
    }

    long bytes() {
        std::lock_guard<std::mutex> held(lock);
        long total = 0;
        for (auto &each : live) total += each.second;
        return total;
    }
} device, pinned;

template <class T> CUresult give(T *place, T value) { return *place = value, CUDA_SUCCESS; }
template <class T> CUresult create(T **place) { return handles++, give(place, new T()); }
template <class T> CUresult destroy(T *handle) { return handles--, delete handle, CUDA_SUCCESS; }

CUresult enqueue(CUstream stream, std::function<void()> work) {
    REQUIRE(stream, INVALID_HANDLE);
    stream->queue.push_back(work);
    return CUDA_SUCCESS;
}

// For timing the host alone: no arithmetic, and every verdict good.
void pretend(const std::string &name, void **arguments) {
    unsigned words, *request = (unsigned *)arguments[1], *output = (unsigned *)arguments[5];
    if (sscanf(name.c_str(), "release_%u", &words) == 1)
        for (unsigned i = 0; i < request[0]; i++) output[request[0] * words + i] = request[1];
}
}  // namespace

extern "C" {
long stand_in_held() { return retained + handles + device.bytes() + pinned.bytes(); }

CUresult cuGetProcAddress(
    const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *
) {
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *newer = dlsym(self, (name + std::string("_v2")).c_str());
    return give(function, newer ? newer : dlsym(self, name));
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    return give(
        text, error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : "it failed"
    );
}

CUresult cuDriverGetVersion(int *version) {
    const char *stated = getenv("STAND_IN_VERSION");
    return give(version, stated ? atoi(stated) : CUDA_VERSION);
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(getenv("STAND_IN_BUILDS"), NO_DEVICE);
    REQUIRE(!started_in || started_in == getpid(), NOT_INITIALIZED);
    return give(&started_in, getpid());
}

CUresult cuDeviceGetCount(int *count) {
    STARTED;
    return give(count, 2);
}

CUresult cuDeviceGet(CUdevice *found, int number) {
    STARTED;
    REQUIRE(number == 0 || number == 1, INVALID_DEVICE);
    return give(found, number);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
    STARTED;
    snprintf(name, size, "stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    STARTED;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, (int)MULTIPROCESSORS);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, 0);
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *found, CUdevice) {
    STARTED;
    return retained++, give(found, &context);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    STARTED;
    REQUIRE(retained, INVALID_CONTEXT);
    return retained--, CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext given) {
    STARTED;
    REQUIRE(given == &context && retained, INVALID_CONTEXT);
    return pushed++, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *found) {
    REQUIRE(pushed, INVALID_CONTEXT);
    return pushed--, give(found, &context);
}

CUresult cuCtxGetCurrent(CUcontext *found) { return give(found, pushed ? &context : nullptr); }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    IN_CONTEXT;
    *total = 1ull << 36;
    return give(free, *total - device.bytes());
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    auto *header = (const Elf64_Ehdr *)image;
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && header->e_machine == EM_CUDA, INVALID_IMAGE);
    create(module);
    (*module)->image.assign((const char *)image, header->e_shoff);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    REQUIRE(
        module->image.find(".text." + std::string(name) + '\0') != std::string::npos, NOT_FOUND
    );
    const char *shape = strchr(name, '_');
    std::string path =
        getenv("STAND_IN_BUILDS") + std::string("/host") + (shape ? shape : "_64_37") + ".so";
    void *build = dlopen(path.c_str(), RTLD_NOW);
    REQUIRE(build && dlsym(build, name), NO_BINARY_FOR_GPU);
    CUfunc_st &found = module->functions[name];
    found = {dlsym(build, name), (decltype(found.run_grid))dlsym(build, "run_grid"), name};
    return give(function, &found);
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    return destroy(module);
}

CUresult cuMemAlloc(CUdeviceptr *start, size_t size) {
    IN_CONTEXT;
    REQUIRE(size, INVALID_VALUE);
    return give(start, (CUdeviceptr)device.allocate(size));
}

CUresult cuMemFree(CUdeviceptr start) {
    IN_CONTEXT;
    return device.free((char *)start);
}

CUresult cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(size && flags == 0, INVALID_VALUE);
    return give(start, (void *)pinned.allocate(size));
}

CUresult cuMemFreeHost(void *start) {
    IN_CONTEXT;
    return pinned.free((char *)start);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    return create(stream);
}

CUresult cuStreamDestroy(CUstream stream) {
    IN_CONTEXT;
    REQUIRE(stream->queue.empty(), NOT_READY);
    return destroy(stream);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags & CU_EVENT_BLOCKING_SYNC, INVALID_VALUE);
    return create(event);
}

CUresult cuEventDestroy(CUevent event) {
    IN_CONTEXT;
    return destroy(event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(event && stream, INVALID_HANDLE);
    for (auto &work : stream->queue) event->queue.push_back(work);
    stream->queue.clear();
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    IN_CONTEXT;
    for (auto &work : event->queue) work();
    event->queue.clear();
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(device.holds((void *)to, size) && pinned.holds(from, size), INVALID_VALUE);
    return enqueue(stream, [=] { memcpy((void *)to, from, size); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(pinned.holds(to, size) && device.holds((void *)from, size), INVALID_VALUE);
    return enqueue(stream, [=] { memcpy(to, (void *)from, size); });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    IN_CONTEXT;
    REQUIRE(device.holds((void *)from, size), INVALID_VALUE);
    return memcpy(to, (void *)from, size), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(device.holds((void *)to, size), INVALID_VALUE);
    if (getenv("STAND_IN_PRETENDS")) return CUDA_SUCCESS;
    return enqueue(stream, [=] { memset((void *)to, value, size); });
}

CUresult cuLaunchKernel(
    CUfunction function, unsigned blocks, unsigned rows, unsigned depth, unsigned threads,
    unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream, void **places,
    void **extra
) {
    IN_CONTEXT;
    REQUIRE(blocks && rows && depth == 1 && threads && threads <= 1024, INVALID_VALUE);
    REQUIRE(threads_y == 1 && threads_z == 1 && !shared && places && !extra, INVALID_VALUE);
    std::vector<void *> arguments;
    for (int i = 0; i < 6; i++) {
        void *pointer = *(void **)places[i];
        REQUIRE(!pointer || device.holds(pointer, 1), ILLEGAL_ADDRESS);
        REQUIRE((size_t)pointer % 16 == 0, MISALIGNED_ADDRESS);
        arguments.push_back(pointer);
    }
    return enqueue(stream, [=]() mutable {
        if (getenv("STAND_IN_PRETENDS")) pretend(function->name, arguments.data());
        else function->run_grid(function->kernel, blocks, rows, threads, arguments.data());
    });
}
}
