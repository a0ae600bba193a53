// The part of OpenCL 1.2 that the agent uses, loaded at run time. Every object is a pointer.
#pragma once
#include "system.h"

typedef void *Id;

#define OPENCL_FUNCTIONS(F)                                                                              \
    F(int, BuildProgram, Id, uint32_t, const Id *, const char *, void *, void *)                         \
    F(Id, CreateBuffer, Id, uint64_t, size_t, void *, int *)                                             \
    F(Id, CreateCommandQueue, Id, Id, uint64_t, int *)                                                   \
    F(Id, CreateContext, const intptr_t *, uint32_t, const Id *, void *, void *, int *)                  \
    F(Id, CreateImage, Id, uint64_t, const void *, const void *, void *, int *)                          \
    F(Id, CreateKernel, Id, const char *, int *)                                                         \
    F(Id, CreateProgramWithBinary, Id, uint32_t, const Id *, const size_t *, const char **, int *, int *) \
    F(Id, CreateProgramWithSource, Id, uint32_t, const char **, const size_t *, int *)                   \
    F(Id, CreateSubBuffer, Id, uint64_t, uint32_t, const void *, int *)                                  \
    F(int, EnqueueCopyBuffer, Id, Id, Id, size_t, size_t, size_t, EVENTS)                                \
    F(int, EnqueueCopyBufferToImage, Id, Id, Id, size_t, const size_t *, const size_t *, EVENTS)         \
    F(int, EnqueueCopyImageToBuffer, Id, Id, Id, const size_t *, const size_t *, size_t, EVENTS)         \
    F(int, EnqueueFillBuffer, Id, Id, const void *, size_t, size_t, size_t, EVENTS)                      \
    F(int, EnqueueFillImage, Id, Id, const void *, const size_t *, const size_t *, EVENTS)               \
    F(int, EnqueueNDRangeKernel, Id, Id, uint32_t, const size_t *, const size_t *, const size_t *, EVENTS) \
    F(int, EnqueueReadBuffer, Id, Id, uint32_t, size_t, size_t, void *, EVENTS)                          \
    F(int, EnqueueWriteBuffer, Id, Id, uint32_t, size_t, size_t, const void *, EVENTS)                   \
    F(int, Finish, Id)                                                                                   \
    F(int, GetDeviceIDs, Id, uint64_t, uint32_t, Id *, uint32_t *)                                       \
    F(int, GetDeviceInfo, Id, QUERY)                                                                     \
    F(int, GetEventProfilingInfo, Id, QUERY)                                                             \
    F(int, GetKernelArgInfo, Id, uint32_t, QUERY)                                                        \
    F(int, GetKernelInfo, Id, QUERY)                                                                     \
    F(int, GetKernelWorkGroupInfo, Id, Id, QUERY)                                                        \
    F(int, GetPlatformIDs, uint32_t, Id *, uint32_t *)                                                   \
    F(int, GetPlatformInfo, Id, QUERY)                                                                   \
    F(int, GetProgramBuildInfo, Id, Id, QUERY)                                                           \
    F(int, GetProgramInfo, Id, QUERY)                                                                    \
    F(int, ReleaseEvent, Id)                                                                             \
    F(int, ReleaseKernel, Id)                                                                            \
    F(int, ReleaseMemObject, Id)                                                                         \
    F(int, ReleaseProgram, Id)                                                                           \
    F(int, SetKernelArg, Id, uint32_t, size_t, const void *)                                             \
    F(int, WaitForEvents, uint32_t, const Id *)
#define EVENTS uint32_t, const Id *, Id *
#define QUERY uint32_t, size_t, void *, size_t *
#define NO_EVENTS 0, NULL, NULL

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
extern struct OpenCL { OPENCL_FUNCTIONS(DECLARE) } cl;

enum { MAX_IDS = 64 };  // platforms, and devices of one platform
typedef struct {
    uint32_t count;
    Id at[MAX_IDS];
} Ids;

extern const char *library_override;

// Loads the first library that has a platform. If none has, refuses the request with each one's reason.
Ids list_platforms(void);
Ids list_devices(Id platform);
// Refuses the request unless `error` is 0.
bool succeeded(const char *function, int error);
#define CALL(name, ...) succeeded("cl" #name, cl.name(__VA_ARGS__))
