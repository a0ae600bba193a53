/* Prints the ids with which an exported language model goes on from the given ones, on the first device.

       cc -I export generate.c -o generate -lOpenCL && ./generate export 32 5 17 3

   layer.c says how to build against the OpenCL that comes with cksweep. */
#include "kernels.h"

static void require(cl_int error, const char *step) {
    if (error) fprintf(stderr, "%s: error %d\n", step, error), exit(1);
}

int main(int argc, char **argv) {
    static int32_t prompt[TUNED_CONTEXT], tokens[TUNED_CONTEXT];
    const int count = argc - 3;
    if (count < 1 || count > TUNED_CONTEXT) return fprintf(stderr, "usage: generate FOLDER MOST TOKEN...\n"), 2;
    for (int i = 0; i < count; i++) prompt[i] = atoi(argv[3 + i]);

    cl_platform_id platform;
    cl_device_id device;
    cl_int error;
    require(clGetPlatformIDs(1, &platform, NULL), "no OpenCL driver; the top of layer.c says how to name one");
    require(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "device");
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
    require(error, "context");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &error);
    require(error, "queue");

    static tuned_model model;
    int32_t made;
    require(tuned_model_open(&model, argv[1], context, device, queue), "open");
    require(tuned_model_generate(&model, prompt, count, NULL, tokens, atoi(argv[2]), &made), "generate");
    tuned_model_close(&model);
    for (int i = 0; i < made; i++) printf("%d%c", tokens[i], i + 1 < made ? ' ' : '\n');
    return 0;
}
