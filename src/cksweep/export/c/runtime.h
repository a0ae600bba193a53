/* By a layer's name or an operation's; NULL if there is none. */
static inline const tuned_operation *tuned_find(const char *name) {
    for (const tuned_layer *layer = tuned_layers; layer->name; layer++)
        if (!strcmp(layer->name, name)) return layer->operation;
    for (int i = 0; i < TUNED_OPERATION_COUNT; i++)
        if (!strcmp(tuned_operations[i].name, name)) return &tuned_operations[i];
    return NULL;
}

/* Drivers pad their texts, so blanks do not count. */
static inline int tuned_device_says(cl_device_id device, cl_uint property, const char *expected) {
    char text[1024] = "";
    clGetDeviceInfo(device, property, sizeof text - 1, text, NULL);
    for (const char *at = text;; at++, expected++) {
        while (*at && (unsigned char)*at <= ' ') at++;
        while (*expected == ' ') expected++;
        if (*at != *expected || !*at) return *at == *expected;
    }
}

/* Whether these are the device and driver that the kernels were checked and timed on. */
static inline int tuned_matches(cl_device_id device) {
    return tuned_device_says(device, CL_DEVICE_NAME, TUNED_DEVICE) &&
           tuned_device_says(device, CL_DEVICE_VERSION, TUNED_DEVICE_VERSION) &&
           tuned_device_says(device, CL_DRIVER_VERSION, TUNED_DRIVER);
}

/* Refuses another model of device, and another driver unless the application has accepted that. */
static inline cl_int tuned_require_device(cl_device_id device) {
    char name[1024] = "", version[1024] = "", driver[1024] = "";
    if (!TUNED_GUARDED) return CL_SUCCESS;
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    clGetDeviceInfo(device, CL_DEVICE_VERSION, sizeof version - 1, version, NULL);
    clGetDeviceInfo(device, CL_DRIVER_VERSION, sizeof driver - 1, driver, NULL);
    if (!tuned_device_says(device, CL_DEVICE_NAME, TUNED_DEVICE) || !strstr(version, TUNED_CHIP)) {
        TUNED_SAY("these kernels were exported for %s (%s), and this is %s (%s)\n", TUNED_DEVICE, TUNED_DEVICE_VERSION,
                  name, version);
        return TUNED_OTHER_DEVICE;
    }
    if (TUNED_ANY_DRIVER || tuned_matches(device)) return CL_SUCCESS;
    TUNED_SAY("these kernels were checked with the driver %s (%s), and this is %s (%s); tune and export them again, "
              "or define TUNED_ANY_DRIVER as 1 to run them unchecked\n",
              TUNED_DRIVER, TUNED_DEVICE_VERSION, driver, version);
    return TUNED_OTHER_DRIVER;
}

static inline cl_int tuned_build_binary(cl_context context, cl_device_id device, const void *binary, size_t size,
                                        cl_program *program) {
    const unsigned char *bytes = (const unsigned char *)binary;
    cl_int error;
    *program = clCreateProgramWithBinary(context, 1, &device, &size, &bytes, NULL, &error);
    return error ? error : clBuildProgram(*program, 1, &device, "", NULL, NULL);
}

/* NVIDIA's OpenCL compiles for sm_90, never sm_90a. Such a kernel keeps its sm_90a instructions in PTX
   comments; this frees them and raises the target. `ptx` needs room for one more character. */
static inline void tuned_edit_ptx(char *ptx, const char *target) {
    char text[64];
    size_t length = (size_t)snprintf(text, sizeof text, "//%sa ", target);
    for (char *at = ptx; (at = strstr(at, text));) memset(at, ' ', length);
    length = (size_t)snprintf(text, sizeof text, ".target %s", target);
    char *at = strstr(ptx, text);
    if (!at) return;
    memmove(at + length + 1, at + length, strlen(at + length) + 1);
    at[length] = 'a';
}

/* Builds the text of operation->source. If that fails, *program may still hold the build log. */
static inline cl_int tuned_build_source(const tuned_operation *operation, cl_context context, cl_device_id device,
                                        const char *text, cl_program *program) {
    const char *parts[] = {operation->ptx_target ? "#define TUNED_EDITS_PTX\n" : "\n", text};
    cl_int error = tuned_require_device(device);
    size_t size;
    *program = error ? NULL : clCreateProgramWithSource(context, 2, parts, NULL, &error);
    if (!error) error = clBuildProgram(*program, 1, &device, operation->options, NULL, NULL);
    if (error || !operation->ptx_target) return error;
    if ((error = clGetProgramInfo(*program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL))) return error;
    char *ptx = (char *)calloc(size + 2, 1);
    error = ptx ? clGetProgramInfo(*program, CL_PROGRAM_BINARIES, sizeof ptx, &ptx, NULL) : CL_OUT_OF_HOST_MEMORY;
    if (!error) {
        clReleaseProgram(*program);
        tuned_edit_ptx(ptx, operation->ptx_target);
        error = tuned_build_binary(context, device, ptx, size + 1, program);
    }
    free(ptx);
    return error;
}

/* Frees the binary, and returns whether the driver has taken it. */
static inline int tuned_try_binary(cl_context context, cl_device_id device, char *binary, size_t size, cl_program *program) {
    *program = NULL;
    if (binary && tuned_build_binary(context, device, binary, size, program) && *program) {
        clReleaseProgram(*program);
        *program = NULL;
    }
    free(binary);
    return *program != NULL;
}

static inline cl_int tuned_build_files(const tuned_operation *operation, const char *folder, cl_context context,
                                       cl_device_id device, cl_program *program) {
    size_t size = 0;
    char *binary = NULL, *source = NULL;
    if (operation->binary && tuned_matches(device)) tuned_read_exported(folder, operation->binary, &binary, &size);
    if (tuned_try_binary(context, device, binary, size, program)) return CL_SUCCESS;

    cl_int error = tuned_read_exported(folder, operation->source, &source, &size);
    if (error) return error;
    tuned_cache_entry entry;
    tuned_cache_find(&entry, device, source, operation->options);
    binary = tuned_cache_read(&entry, &size);
    if (!tuned_try_binary(context, device, binary, size, program)) {
        error = tuned_build_source(operation, context, device, source, program);
        if (!error) tuned_cache_write(&entry, *program);
    }
    free(source);
    return error;
}

/* From the binary in `folder` if it is whole and the driver is its own, else from the cache, else from the source. */
static inline cl_int tuned_build(const tuned_operation *operation, const char *folder, cl_context context,
                                 cl_device_id device, cl_program *program) {
    const cl_int error = tuned_require_device(device);
    *program = NULL;
    return error ? error : tuned_build_files(operation, folder, context, device, program);
}

static inline void tuned_close(tuned_instance *instance) {
    for (int i = 0; i < TUNED_MAX_LAUNCHES; i++)
        if (instance->kernels[i]) clReleaseKernel(instance->kernels[i]);
    for (int i = 0; i < TUNED_MAX_BUFFERS; i++)
        if (instance->scratch[i]) clReleaseMemObject(instance->scratch[i]);
    memset(instance, 0, sizeof *instance);
}

/* Makes a buffer or an image, as the table says. It serves for your tensors too. */
static inline cl_mem tuned_allocate(const tuned_buffer *buffer, cl_context context, cl_int *error) {
    if (!buffer->format.image_channel_order)
        return clCreateBuffer(context, CL_MEM_READ_WRITE, buffer->bytes, NULL, error);
    cl_image_desc image;
    memset(&image, 0, sizeof image);
    image.image_type = CL_MEM_OBJECT_IMAGE2D;
    image.image_height = buffer->shape[0];
    image.image_width = buffer->shape[1];
    return clCreateImage(context, CL_MEM_READ_WRITE, &buffer->format, &image, NULL, error);
}

/* Equal layers may share one program, each with its own instance. */
static inline cl_int tuned_open(tuned_instance *instance, const tuned_operation *operation, cl_context context,
                                cl_program program) {
    cl_int error = CL_SUCCESS;
    memset(instance, 0, sizeof *instance);
    instance->operation = operation;
    for (int i = 0; !error && i < operation->prepare_count + operation->launch_count; i++)
        instance->kernels[i] = clCreateKernel(program, operation->launches[i].kernel, &error);
    for (int i = operation->tensor_count; !error && i < operation->buffer_count; i++)
        instance->scratch[i] = tuned_allocate(&operation->buffers[i], context, &error);
    if (error) tuned_close(instance);
    return error;
}

static inline cl_int tuned_enqueue(tuned_instance *instance, cl_command_queue queue, const cl_mem *tensors, int first,
                                   int count, cl_event *events) {
    const tuned_operation *operation = instance->operation;
    cl_ulong properties = 0;
    cl_int error = clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
        TUNED_SAY("%s needs an in-order queue\n", operation->name);
        return CL_INVALID_COMMAND_QUEUE;
    }
    for (int i = first; !error && i < first + count; i++) {
        const tuned_launch *launch = &operation->launches[i];
        for (cl_uint a = 0; !error && a < launch->arg_count; a++) {
            const tuned_arg *arg = &launch->args[a];
            const int is_tensor = arg->buffer >= 0 && arg->buffer < operation->tensor_count;
            if (instance->is_bound[i] && !is_tensor) continue;
            if (arg->buffer >= 0)
                error = clSetKernelArg(instance->kernels[i], a, sizeof(cl_mem), (is_tensor ? tensors : instance->scratch) + arg->buffer);
            else
                error = clSetKernelArg(instance->kernels[i], a, arg->size, arg->buffer == TUNED_LOCAL ? NULL : &arg->bits);
        }
        instance->is_bound[i] = !error;
        if (!error)
            error = clEnqueueNDRangeKernel(queue, instance->kernels[i], launch->axes, NULL, launch->global,
                                           launch->local[0] ? launch->local : NULL, 0, NULL,
                                           events ? events + i - first : NULL);
    }
    return error;
}

/* Queues the work on constant weights. Call it before the first run, and again when the weights change.
   `tensors` has one buffer for each of the operation's first tensor_count buffers. */
static inline cl_int tuned_prepare(tuned_instance *instance, cl_command_queue queue, const cl_mem *tensors) {
    return tuned_enqueue(instance, queue, tensors, 0, instance->operation->prepare_count, NULL);
}

/* Queues the operation. `events` is NULL, or has room for launch_count events, which you release. */
static inline cl_int tuned_run(tuned_instance *instance, cl_command_queue queue, const cl_mem *tensors,
                               cl_event *events) {
    const tuned_operation *operation = instance->operation;
    return tuned_enqueue(instance, queue, tensors, operation->prepare_count, operation->launch_count, events);
}
