// Describing the devices, and opening one.
#include "requests.h"

enum { PLATFORM_VERSION = 0x901, PLATFORM_NAME = 0x902, MAX_ITEM_SIZES = 0x1005, EXTENSIONS = 0x1030 };
enum { DEVICE_UUID = 0x106A, CONTEXT_PLATFORM = 0x1084, QUEUE_PROFILING = 2 };
enum { QCOM_PERF_HINT = 0x40C2, QCOM_PERF_HIGH = 0x40C3 };

Id device, context, queue;

static const struct {
    const char *name;
    uint32_t query;
    size_t size;  // of a number; 0 for text
} PROPERTIES[] = {
    {"device", 0x102B, 0},
    {"type", 0x1000, 8},
    {"vendor", 0x102C, 0},
    {"version", 0x102F, 0},
    {"driver_version", 0x102D, 0},
    {"available", 0x1027, 4},
    {"compiler_available", 0x1028, 4},
    {"max_compute_units", 0x1002, 4},
    {"max_work_group_size", 0x1004, 8},
    {"local_mem_size", 0x1023, 8},
    {"global_mem_size", 0x101F, 8},
    {"global_mem_cache_size", 0x101E, 8},
    {"max_mem_alloc_size", 0x1010, 8},
    {"native_vector_width_float", 0x103A, 4},
    {"image_support", 0x1016, 4},
    {"image2d_max_width", 0x1011, 8},
    {"image2d_max_height", 0x1012, 8},
    {"extensions", EXTENSIONS, 0},
    {"compute_capability_major_nv", 0x4000, 4},
    {"compute_capability_minor_nv", 0x4001, 4},
};

static const char *text_of(int (*ask)(Id, QUERY), Id id, uint32_t query) {
    size_t size = 0;
    if (ask(id, query, 0, NULL, &size) || size > 1 << 16) return "";
    char *text = temporary(size + 1);
    return ask(id, query, size, text, NULL) ? "" : text;
}

static const char *number_of(Id id, uint32_t query, size_t size) {
    unsigned long number = 0;
    cl.GetDeviceInfo(id, query, size, &number, NULL);
    return format("%lu", number);
}

static const char *uuid_of(Id id) {
    unsigned char uuid[16];
    const char *text = "";
    if (strstr(text_of(cl.GetDeviceInfo, id, EXTENSIONS), "cl_khr_device_uuid") &&
        !cl.GetDeviceInfo(id, DEVICE_UUID, sizeof uuid, uuid, NULL))
        for (size_t i = 0; i < sizeof uuid; i++) text = format("%s%02x", text, uuid[i]);
    return text;
}

static void put_pair(const char *name, const char *value) {
    put_text(name);
    put_text(value);
}

static void describe_device(Id id) {
    for (size_t i = 0; i < sizeof PROPERTIES / sizeof *PROPERTIES; i++) {
        const uint32_t query = PROPERTIES[i].query;
        const size_t size = PROPERTIES[i].size;
        put_pair(PROPERTIES[i].name, size ? number_of(id, query, size) : text_of(cl.GetDeviceInfo, id, query));
    }
    size_t sizes[8] = {0};
    cl.GetDeviceInfo(id, MAX_ITEM_SIZES, sizeof sizes, sizes, NULL);
    put_pair("max_work_item_sizes", format("%zu %zu %zu", sizes[0], sizes[1], sizes[2]));
    put_pair("uuid", uuid_of(id));
}

void describe(void) {
    if (!all_taken()) return;
    const Ids platforms = list_platforms();
    for (uint32_t p = 0; p < platforms.count; p++) {
        put_pair("platform", text_of(cl.GetPlatformInfo, platforms.at[p], PLATFORM_NAME));
        put_pair("platform_version", text_of(cl.GetPlatformInfo, platforms.at[p], PLATFORM_VERSION));
        const Ids devices = list_devices(platforms.at[p]);
        for (uint32_t d = 0; d < devices.count; d++) describe_device(devices.at[d]);
    }
}

void open_device(void) {
    const uint64_t p = take_number(), d = take_number(), hint = fields_left() ? take_number() : 0;
    if (!all_taken() || !require(!queue, "a device is already open")) return;
    const Ids platforms = list_platforms();
    if (!require(p < platforms.count, "no such platform")) return;
    const Ids devices = list_devices(platforms.at[p]);
    if (!require(d < devices.count, "no such device")) return;
    device = devices.at[d];
    const intptr_t properties[] = {
        CONTEXT_PLATFORM, (intptr_t)platforms.at[p], hint ? QCOM_PERF_HINT : 0, QCOM_PERF_HIGH, 0};
    int error = 0;
    context = cl.CreateContext(properties, 1, &device, NULL, NULL, &error);
    if (!succeeded("clCreateContext", error)) return;
    queue = cl.CreateCommandQueue(context, device, QUEUE_PROFILING, &error);
    succeeded("clCreateCommandQueue", error);
}
