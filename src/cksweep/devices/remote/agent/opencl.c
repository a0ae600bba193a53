#include "opencl.h"

#include "frames.h"

enum { PLATFORM_NOT_FOUND = -1001 };

struct OpenCL cl;
const char *library_override;
static Ids platforms;

static const char *const LIBRARIES[] = {
#ifdef __ANDROID__
    "libOpenCL.so",
    "libOpenCL-pixel.so",
    "/vendor/lib64/libOpenCL.so",
    "/system/vendor/lib64/libOpenCL.so",
    "/system/lib64/libOpenCL.so",
    "/vendor/lib64/egl/libGLES_mali.so",
    "/system/vendor/lib64/egl/libGLES_mali.so",
    "/system/lib64/egl/libGLES_mali.so",
    "/vendor/lib64/libPVROCL.so",
    "/system/vendor/lib64/libPVROCL.so",
#else
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libmali.so",
    "libPVROCL.so",
#endif
};

static const char *const ERRORS[] = {
    [4] = "MEM_OBJECT_ALLOCATION_FAILURE",
    [5] = "OUT_OF_RESOURCES",
    [6] = "OUT_OF_HOST_MEMORY",
    [10] = "IMAGE_FORMAT_NOT_SUPPORTED",
    [11] = "BUILD_PROGRAM_FAILURE",
    [14] = "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
    [30] = "INVALID_VALUE",
    [38] = "INVALID_MEM_OBJECT",
    [43] = "INVALID_BUILD_OPTIONS",
    [46] = "INVALID_KERNEL_NAME",
    [49] = "INVALID_ARG_INDEX",
    [50] = "INVALID_ARG_VALUE",
    [51] = "INVALID_ARG_SIZE",
    [52] = "INVALID_KERNEL_ARGS",
    [54] = "INVALID_WORK_GROUP_SIZE",
    [55] = "INVALID_WORK_ITEM_SIZE",
    [61] = "INVALID_BUFFER_SIZE",
};

bool succeeded(const char *function, int error) {
    if (!error) return true;
    const bool listed = error < 0 && error > -(int)(sizeof ERRORS / sizeof *ERRORS) && ERRORS[-error];
    refuse(error, format("%s failed: %s (%d)", function, listed ? ERRORS[-error] : "OpenCL error", error));
    return false;
}

// Null if the library works, else why not.
static const char *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return format("%s", dlerror());
    // A Pixel's library must be switched on, and hands out its functions itself.
    void (*enable)(void) = (void (*)(void))dlsym(library, "enableOpenCL");
    if (enable) enable();
    void *(*find)(const char *) = (void *(*)(const char *))dlsym(library, "loadOpenCLPointer");
#define RESOLVE(result, name, ...)                                                            \
    cl.name = (result(*)(__VA_ARGS__))(find ? find("cl" #name) : dlsym(library, "cl" #name)); \
    if (!cl.name) return format("%s has no cl" #name, path);
    OPENCL_FUNCTIONS(RESOLVE)
    uint32_t count = 0;
    if (cl.GetPlatformIDs(MAX_IDS, platforms.at, &count) || !count) return format("%s has no platform", path);
    platforms.count = count < MAX_IDS ? count : MAX_IDS;
    return NULL;
}

Ids list_platforms(void) {
    const char *reasons = "";
    const size_t choices = library_override ? 1 : sizeof LIBRARIES / sizeof *LIBRARIES;
    for (size_t i = 0; i < choices && !platforms.count; i++) {
        const char *reason = load(library_override ? library_override : LIBRARIES[i]);
        if (reason) reasons = format("%s%s\n", reasons, reason);
    }
    if (!platforms.count) refuse(PLATFORM_NOT_FOUND, reasons);
    return platforms;
}

Ids list_devices(Id platform) {
    Ids devices = {0};
    if (cl.GetDeviceIDs(platform, 0xFFFFFFFF, MAX_IDS, devices.at, &devices.count)) devices.count = 0;
    if (devices.count > MAX_IDS) devices.count = MAX_IDS;
    return devices;
}
