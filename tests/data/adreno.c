// A stand-in for a phone's OpenCL library: PoCL, behind the identity and limits published for an Adreno 650.
// It is linked to a real loader, which supplies every function not defined here.
// A file in the folder PHONE arms the fault of its name, for the builds whose options contain its text.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define TEXT(text) answer(text, strlen(text) + 1, room, out, size)
#define NUMBER(type, ...) answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, out, size)

static char options[4096];
static int queued;

static FILE *file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("PHONE"), name);
    return fopen(path, mode);
}

static const char *contents(const char *name) {
    static char text[256];
    FILE *in = file(name, "r");
    if (!in) return NULL;
    text[fread(text, 1, sizeof text - 1, in)] = 0;
    fclose(in);
    return text;
}

static int armed(const char *fault) { return contents(fault) && strstr(options, contents(fault)); }

static void note(const char *name, long value) {
    FILE *out = file(name, "a");
    fprintf(out, "%ld\n", value);
    fclose(out);
}

static int answer(const void *value, size_t length, size_t room, void *out, size_t *size) {
    if (size) *size = length;
    if (out && room < length) return -30;
    if (out) memcpy(out, value, length);
    return 0;
}

int clGetPlatformInfo(void *platform, uint32_t query, size_t room, void *out, size_t *size) {
    if (query == 0x902) return TEXT("QUALCOMM Snapdragon(TM)");
    return REAL(clGetPlatformInfo)(platform, query, room, out, size);
}

int clGetDeviceInfo(void *device, uint32_t query, size_t room, void *out, size_t *size) {
    switch (query) {
    case 0x1000: return NUMBER(uint64_t, 4);
    case 0x1002: return NUMBER(uint32_t, 3);
    case 0x1004: return NUMBER(size_t, 1024);
    case 0x1005: return NUMBER(size_t, 1024, 1024, 1024);
    case 0x1010: return NUMBER(uint64_t, 998073344);
    case 0x1011: case 0x1012: return NUMBER(size_t, 16384);
    case 0x101F: return NUMBER(uint64_t, 3992293376);
    case 0x1023: return NUMBER(uint64_t, 32768);
    case 0x103A: return NUMBER(uint32_t, 1);
    case 0x102B: return TEXT("QUALCOMM Adreno(TM)");
    case 0x102C: return TEXT("QUALCOMM");
    case 0x102D: return TEXT("OpenCL 2.0 QUALCOMM build: commit #0 Date: 01/01/21 Compiler E031.37.12.01");
    case 0x102F: return TEXT(contents("version") ?: "OpenCL 2.0 Adreno(TM) 650");
    // A real one lists cl_khr_fp16 too, which PoCL cannot build.
    case 0x1030: return TEXT(contents("extensions") ?: "cl_khr_byte_addressable_store cl_qcom_perf_hint");
    }
    return REAL(clGetDeviceInfo)(device, query, room, out, size);
}

void *clCreateContext(const intptr_t *asked, uint32_t count, void *devices, void *call, void *data, int *error) {
    note("hints", asked[2] == 0x40C2 ? asked[3] : 0);
    return REAL(clCreateContext)((intptr_t[]){asked[0], asked[1], 0}, count, devices, call, data, error);
}

// With the file `flush`, every conversion to or from half in a buffer turns subnormals into zero.
void *clCreateProgramWithSource(void *context, uint32_t count, const char **texts, const size_t *sizes, int *error) {
    static const char *const WIDTHS[] = {"", "2", "3", "4", "8", "16"};
    if (!contents("flush")) return REAL(clCreateProgramWithSource)(context, count, texts, sizes, error);
    char start[8192], *end = start + sprintf(start, "#undef __F16C__\n");
    for (int i = 0; i < 6; i++)
        for (const char *c =
                 "static float@ __attribute__((overloadable)) flushed_(float@ v) {\n"
                 "    return fabs(v) < 0x1p-14f ? (float@)0 : v;\n}\n"
                 "#undef vload_half@\n#define vload_half@(i, p) flushed_(_cl_vload_half@(i, p))\n"
                 "#undef vloada_half@\n#define vloada_half@(i, p) flushed_(_cl_vloada_half@(i, p))\n"
                 "#undef vstorea_half@\n#define vstorea_half@(v, i, p) _cl_vstorea_half@(flushed_(v), i, p)\n"
                 "#undef vstore_half@\n#define vstore_half@(v, i, p) _cl_vstore_half@(flushed_(v), i, p)\n";
             *c; c++)
            end += *c == '@' ? sprintf(end, "%s", WIDTHS[i]) : sprintf(end, "%c", *c);
    const size_t both[] = {0, sizes ? sizes[0] : 0};
    return REAL(clCreateProgramWithSource)(context, 2, (const char *[]){start, texts[0]}, both, error);
}

// The file `clock` makes the stamps ticks of 24 MHz, as Apple's are, or constants, as Mesa 22's are.
int clGetEventProfilingInfo(void *event, uint32_t query, size_t room, void *out, size_t *size) {
    const int error = REAL(clGetEventProfilingInfo)(event, query, room, out, size);
    const char *clock = contents("clock");
    if (clock) *(uint64_t *)out = strcmp(clock, "ticks") ? query - 0x1280 : *(uint64_t *)out * 3 / 125;
    return error;
}

int clBuildProgram(void *program, uint32_t count, void *devices, const char *given, void *call, void *data) {
    snprintf(options, sizeof options, "%s ", given);
    if (armed("noise") && write(1, "CKS1 noise from the driver\n", 27) < 0) abort();
    if (armed("crash")) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);  // LLVM would catch it
    if (armed("cut")) note("cutting", getpid());
    if (armed("hang")) note("hung", getpid()), raise(SIGSTOP);  // every thread: only a kill ends it
    return REAL(clBuildProgram)(program, count, devices, given, call, data);
}

int clGetKernelWorkGroupInfo(void *kernel, void *device, uint32_t query, size_t room, void *out, size_t *size) {
    if (query == 0x11B0) return NUMBER(size_t, armed("limit") ? 2 : 1024);
    return REAL(clGetKernelWorkGroupInfo)(kernel, device, query, room, out, size);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, uint32_t axes, void *offset, const size_t *global,
                           const size_t *local, uint32_t waits, void *after, void *event) {
    char name[256];
    int clGetKernelInfo(void *, uint32_t, size_t, void *, size_t *);
    REAL(clGetKernelInfo)(kernel, 0x1190, sizeof name, name, NULL);
    if (armed("limit") && !strcmp(name, "demo") && local[0] > 2) return -54;
    queued++;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, waits, after, event);
}

int clWaitForEvents(uint32_t count, void *events) {
    note("queued", queued);
    queued = 0;
    return REAL(clWaitForEvents)(count, events);
}

int clFinish(void *queue) {
    if (queued) note("queued", queued);
    queued = 0;
    return REAL(clFinish)(queue);
}

int clEnqueueWriteBuffer(void *queue, void *buffer, uint32_t wait, size_t offset, size_t size, void *data,
                         uint32_t waits, void *after, void *event) {
    note("written", (long)size);
    return REAL(clEnqueueWriteBuffer)(queue, buffer, wait, offset, size, data, waits, after, event);
}
