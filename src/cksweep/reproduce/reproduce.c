/* Builds and runs the one operation of kernels.h on the data in this folder, and checks what it did.
   Usage: ./reproduce [PLATFORM DEVICE]. Exit status: 0 right, 1 the operation failed, 2 it was not tried. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "kernels.h"
#include "limits.inc"

enum { GUARD = 1 << 20, MAX_IDS = 64, RUNS = 9 };
static const uint32_t POISON = 0x7FA07D00; /* a NaN, as one float and as two halves */

static const tuned_operation *const op = tuned_operations;
static cl_context context;
static cl_command_queue queue;
/* Each buffer lies inside a larger one, between two guard zones. `initial` is what that holds before a run. */
static cl_mem tensors[TUNED_MAX_BUFFERS], whole[TUNED_MAX_BUFFERS];
static unsigned char *initial[TUNED_MAX_BUFFERS];

static void require(cl_int error, int status, const char *what) {
    if (!error) return;
    printf("%s: error %d\n", what, error);
    exit(status);
}

static void on_alarm(int number) {
    static const char text[] = "timeout: no answer by the deadline\n";
    _exit(write(1, text, sizeof text - 1) > 0 && number ? 1 : 2);
}

static void *read_data(int buffer, const char *kind, size_t expected) {
    char name[64];
    size_t size = 0;
    snprintf(name, sizeof name, "%d.%s", buffer, kind);
    void *data = tuned_read(".", name, &size);
    if (data && size == expected) return data;
    printf("%s is missing or damaged; run this in its own folder\n", name);
    exit(2);
}

/* The one asked for, or else the recorded model, or else the first. */
static cl_device_id find_device(int argc, char **argv) {
    cl_platform_id platforms[MAX_IDS];
    cl_device_id devices[MAX_IDS], chosen = NULL;
    cl_uint platform_count = 0, count;
    require(clGetPlatformIDs(MAX_IDS, platforms, &platform_count), 2, "no OpenCL platform");
    for (int p = 0; p < (int)platform_count && p < MAX_IDS; p++) {
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_IDS, devices, &count)) continue;
        for (int d = 0; d < (int)count && d < MAX_IDS; d++) {
            if (argc == 3 ? p == atoi(argv[1]) && d == atoi(argv[2])
                          : tuned_device_says(devices[d], CL_DEVICE_NAME, TUNED_DEVICE))
                return devices[d];
            if (argc != 3 && !chosen) chosen = devices[d];
        }
    }
    require(chosen ? 0 : -1, 2, "no such device");
    return chosen;
}

static cl_program build(cl_device_id device) {
    static char log[1 << 16];
    cl_program program;
    const cl_int error = tuned_build(op, ".", context, device, &program);
    if (error == TUNED_NO_FILE) require(error, 2, "no source; run this in its own folder");
    if (error && program) clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log - 1, log, NULL);
    if (error) puts(log);
    require(error, 1, "build_error");
    return program;
}

static cl_mem guarded(int at) {
    const tuned_buffer *buffer = &op->buffers[at];
    const size_t size = buffer->bytes + 2 * GUARD;
    const cl_buffer_region inside = {GUARD, buffer->bytes};
    const uint32_t pattern = POISON | (uint32_t)at;
    cl_int error;
    require((initial[at] = malloc(size)) ? 0 : CL_OUT_OF_HOST_MEMORY, 2, "malloc");
    for (size_t i = 0; i < size; i++) initial[at][i] = (unsigned char)(pattern >> i % 4 * 8);
    if (buffer->role == TUNED_IN || buffer->role == TUNED_INOUT) {
        void *data = read_data(at, "input", buffer->bytes);
        memcpy(initial[at] + GUARD, data, buffer->bytes);
        free(data);
    }
    whole[at] = clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, size, initial[at], &error);
    require(error, 2, "clCreateBuffer");
    const cl_mem part = clCreateSubBuffer(whole[at], CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, &inside, &error);
    require(error, 2, "clCreateSubBuffer");
    return part;
}

static void poison_image(cl_mem image, const tuned_buffer *buffer) {
    const float color[4] = {NAN, NAN, NAN, NAN};
    const size_t origin[3] = {0, 0, 0}, region[3] = {buffer->shape[1], buffer->shape[0], 1};
    require(clEnqueueFillImage(queue, image, color, origin, region, 0, NULL, NULL), 2, "clEnqueueFillImage");
}

static double element(const char *dtype, const void *data, size_t i) {
    if (!strcmp(dtype, "float32")) return ((const float *)data)[i];
    if (!strcmp(dtype, "float64")) return ((const double *)data)[i];
    if (!strcmp(dtype, "int64")) return (double)((const int64_t *)data)[i];
    if (!strcmp(dtype, "uint64")) return (double)((const uint64_t *)data)[i];
    if (!strcmp(dtype, "uint32")) return ((const uint32_t *)data)[i];
    if (!strcmp(dtype, "uint16")) return ((const uint16_t *)data)[i];
    if (!strcmp(dtype, "int32")) return ((const int32_t *)data)[i];
    if (!strcmp(dtype, "int16")) return ((const int16_t *)data)[i];
    if (!strcmp(dtype, "int8")) return ((const int8_t *)data)[i];
    if (!strcmp(dtype, "uint8")) return ((const uint8_t *)data)[i];
    const unsigned half = ((const uint16_t *)data)[i], exponent = half >> 10 & 31, fraction = half & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                        : exponent     ? ldexp(1024 + fraction, (int)exponent - 25)
                                       : ldexp(fraction, -24);
    return half >> 15 ? -size : size;
}

static int is_wrong(int at, const void *output) {
    const tuned_buffer *buffer = &op->buffers[at];
    size_t count = 1, wrong = 0;
    for (int axis = 0; axis < buffer->axes; axis++) count *= buffer->shape[axis];
    double *reference = read_data(at, "reference", count * sizeof(double)), squares = 0;
    float *limits = read_data(at, "limits", count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        const double got = element(buffer->dtype, output, i), want = reference[i];
        const double error = got == want || (isnan(got) && isnan(want)) ? 0 : fabs(got - want);
        if (isfinite(error) && error <= limits[i])
            squares += error * error;
        else if (!wrong++)
            printf("wrong: %s[%zu] is %.10g instead of %.10g\n", buffer->name, i, got, want);
    }
    free(reference);
    free(limits);
    if (wrong)
        printf("wrong: %zu of %zu elements of %s\n", wrong, count, buffer->name);
    else if ((wrong = sqrt(squares) > NORM_LIMITS[at]))
        printf("wrong: the error of %s has a norm of %g; the limit is %g\n", buffer->name, sqrt(squares), NORM_LIMITS[at]);
    return wrong > 0;
}

static int is_faulty(int at) {
    const tuned_buffer *buffer = &op->buffers[at];
    const size_t end = GUARD + buffer->bytes;
    unsigned char *now = malloc(end + GUARD);
    const char *fault = NULL;
    require(now ? 0 : CL_OUT_OF_HOST_MEMORY, 2, "malloc");
    require(clEnqueueReadBuffer(queue, whole[at], CL_TRUE, 0, end + GUARD, now, 0, NULL, NULL), 1, "launch_error");
    if (memcmp(now, initial[at], GUARD))
        fault = "out_of_bounds: wrote before the start of";
    else if (memcmp(now + end, initial[at] + end, GUARD))
        fault = "out_of_bounds: wrote past the end of";
    else if (buffer->role == TUNED_IN && memcmp(now, initial[at], end))
        fault = "wrong: changed its input";
    if (fault) printf("%s %s\n", fault, buffer->name);
    const int faulty = fault || ((buffer->role == TUNED_OUT || buffer->role == TUNED_INOUT) && is_wrong(at, now + GUARD));
    free(now);
    return faulty;
}

/* Seconds from the first launch's start to the last one's end. */
static double run(tuned_instance *instance) {
    cl_event events[TUNED_MAX_LAUNCHES];
    cl_ulong start = 0, end = 0;
    for (int at = 0; at < op->tensor_count; at++)
        if (op->buffers[at].role == TUNED_INOUT)
            require(clEnqueueWriteBuffer(queue, tensors[at], CL_TRUE, 0, op->buffers[at].bytes, initial[at] + GUARD, 0,
                                         NULL, NULL), 1, "launch_error");
    alarm(DEADLINE_S);
    require(tuned_run(instance, queue, tensors, events), 1, "launch_error");
    require(clFinish(queue), 1, "launch_error");
    alarm(0);
    clGetEventProfilingInfo(events[0], CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    clGetEventProfilingInfo(events[op->launch_count - 1], CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    for (int i = 0; i < op->launch_count; i++) clReleaseEvent(events[i]);
    return (double)(end - start) / 1e9;
}

static void write_inputs(const char *kind) {
    for (int at = 0; at < op->tensor_count; at++) {
        if (op->buffers[at].role != TUNED_IN) continue;
        const size_t size = op->buffers[at].bytes;
        void *data = read_data(at, kind, size);
        require(clEnqueueWriteBuffer(queue, tensors[at], CL_TRUE, 0, size, data, 0, NULL, NULL), 1, "launch_error");
        free(data);
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    char name[256] = "", driver[256] = "";
    double times[RUNS];
    tuned_instance instance;
    cl_int error;
    setvbuf(stdout, NULL, _IONBF, 0);
    signal(SIGALRM, on_alarm);
    if (argc != 1 && argc != 3) return puts("usage: reproduce [PLATFORM DEVICE]"), 2;

    const cl_device_id device = find_device(argc, argv);
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    clGetDeviceInfo(device, CL_DRIVER_VERSION, sizeof driver - 1, driver, NULL);
    printf("device: %s, driver %s%s\n", name, driver, tuned_matches(device) ? "" : " (not the recorded one)");
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
    require(error, 2, "clCreateContext");
    queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &error);
    require(error, 2, "clCreateCommandQueue");

    puts("building");
    alarm(DEADLINE_S);
    require(tuned_open(&instance, op, context, build(device)), 1, "launch_error");
    alarm(0);
    for (int at = 0; at < op->buffer_count; at++) {
        if (op->buffers[at].role == TUNED_IMAGE) {
            poison_image(instance.scratch[at], &op->buffers[at]);
        } else if (op->buffers[at].role == TUNED_SCRATCH) {
            clReleaseMemObject(instance.scratch[at]);
            instance.scratch[at] = guarded(at);
        } else {
            tensors[at] = guarded(at);
        }
    }

    puts("running");
    if (HAS_EARLIER_INPUTS) { /* the kernel failed only once its inputs had changed */
        write_inputs("earlier");
        require(tuned_prepare(&instance, queue, tensors), 1, "launch_error");
        for (int i = 0; i < RUNS; i++) run(&instance);
        write_inputs("input");
    }
    require(tuned_prepare(&instance, queue, tensors), 1, "launch_error");
    for (int round = 0; round < 2; round++) { /* a race, or state left between runs, may show only later */
        int faults = 0;
        for (int i = 0; i < (round ? RUNS : 1); i++) times[i] = run(&instance);
        for (int at = 0; at < op->buffer_count; at++) faults += whole[at] && is_faulty(at);
        if (faults) return 1;
    }
    qsort(times, RUNS, sizeof *times, ascending);
    printf("ok: the output is right; median of %d runs %.3g s\n", RUNS, times[RUNS / 2]);
    return 0;
}
