/* Runs one layer of an exported folder on the first device. Each input is read from the file of its tensor's
   name, such as `x`, and each output is written likewise.

       cc -I export layer.c -o layer -lOpenCL && ./layer export c1 */
#include "kernels.h"

static void require(cl_int error, const char *step) {
    if (error) fprintf(stderr, "%s: error %d\n", step, error), exit(1);
}

int main(int argc, char **argv) {
    const tuned_operation *op = argc == 3 ? tuned_find(argv[2]) : NULL;
    if (!op) return fputs("usage: layer FOLDER LAYER, with a layer of manifest.json\n", stderr), 2;

    cl_platform_id platform;
    cl_device_id device;
    cl_int error;
    require(clGetPlatformIDs(1, &platform, NULL), "platform");
    require(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "device");
    if (!tuned_matches(device)) fputs("these kernels were checked on another device or driver\n", stderr);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
    require(error, "context");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &error);
    require(error, "queue");

    cl_mem tensors[TUNED_MAX_BUFFERS];
    for (int i = 0; i < op->tensor_count; i++) {
        const tuned_buffer *buffer = &op->buffers[i];
        size_t size = 0;
        tensors[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, buffer->bytes, NULL, &error);
        require(error, buffer->name);
        if (buffer->role == TUNED_OUT) continue;
        char *data = tuned_read(".", buffer->name, &size);
        if (size != buffer->bytes) return fprintf(stderr, "./%s must hold %zu bytes\n", buffer->name, buffer->bytes), 2;
        require(clEnqueueWriteBuffer(queue, tensors[i], CL_TRUE, 0, size, data, 0, NULL, NULL), buffer->name);
        free(data);
    }

    cl_program program;
    tuned_instance instance;
    require(tuned_build(op, argv[1], context, device, &program), "build");
    require(tuned_open(&instance, op, context, program), "open");
    require(tuned_prepare(&instance, queue, tensors), "prepare");
    require(tuned_run(&instance, queue, tensors, NULL), "run");

    for (int i = 0; i < op->tensor_count; i++) {
        const tuned_buffer *buffer = &op->buffers[i];
        if (buffer->role == TUNED_IN) continue;
        void *data = malloc(buffer->bytes);
        require(clEnqueueReadBuffer(queue, tensors[i], CL_TRUE, 0, buffer->bytes, data, 0, NULL, NULL), buffer->name);
        FILE *file = fopen(buffer->name, "wb");
        if (!file || !fwrite(data, buffer->bytes, 1, file) || fclose(file)) return perror(buffer->name), 1;
        free(data);
    }
    tuned_close(&instance);
    return 0;
}
