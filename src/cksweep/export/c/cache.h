/* Built programs are kept between runs, each as its binary and then that binary's CRC.
   Define TUNED_CACHE as the folder for them, which may be any expression, or as NULL to keep none. By default it is
   cksweep/programs in the user's cache folder. An Android app has none of those, and should name its own. */
typedef struct {
    char folder[4000], name[32]; /* the folder is empty if nothing is kept */
} tuned_cache_entry;

/* Continues a 64-bit FNV-1a hash over a text and its closing zero. */
static inline uint64_t tuned_hash(uint64_t hash, const char *text) {
    do hash = (hash ^ (unsigned char)*text) * 0x100000001B3u;
    while (*text++);
    return hash;
}

/* The name covers the source, the options, the device and its driver. */
static inline void tuned_cache_find(tuned_cache_entry *entry, cl_device_id device, const char *source, const char *options) {
#ifdef TUNED_CACHE
    const char *root = TUNED_CACHE, *below = "";
#else
    const char *root = getenv("XDG_CACHE_HOME"), *below = "/cksweep/programs";
    if (!root || !*root) root = getenv("HOME"), below = "/.cache/cksweep/programs";
#endif
    const int room = (int)sizeof entry->folder;
    if (!TUNED_GUARDED || !root || !*root || snprintf(entry->folder, room, "%s%s", root, below) >= room) entry->folder[0] = 0;
    const cl_uint properties[] = {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION};
    uint64_t hash = tuned_hash(tuned_hash(0xCBF29CE484222325u, source), options);
    for (int i = 0; i < 3; i++) {
        char text[1024] = "";
        clGetDeviceInfo(device, properties[i], sizeof text - 1, text, NULL);
        hash = tuned_hash(hash, text);
    }
    snprintf(entry->name, sizeof entry->name, "%016llx.bin", (unsigned long long)hash);
}

/* The binary, to be freed; NULL if there is none, or if it is not whole. */
static inline char *tuned_cache_read(const tuned_cache_entry *entry, size_t *size) {
    char *data = entry->folder[0] ? tuned_read(entry->folder, entry->name, size) : NULL;
    uint32_t crc;
    if (data && *size > sizeof crc) {
        *size -= sizeof crc;
        memcpy(&crc, data + *size, sizeof crc);
        if (crc == tuned_crc32(0, data, *size)) return data;
    }
    free(data);
    return NULL;
}

/* Makes the folders that lead to a file. */
static inline void tuned_make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
#if defined(__unix__) || defined(__APPLE__)
        mkdir(path, 0700);
#endif
        *slash = '/';
    }
}

/* If this fails, or if the program's context has several devices, the next run builds it again. */
static inline void tuned_cache_write(const tuned_cache_entry *entry, cl_program program) {
    char path[sizeof *entry];
    size_t size = 0;
    if (!entry->folder[0]) return;
    snprintf(path, sizeof path, "%s/%s", entry->folder, entry->name);
    tuned_make_folders(path);
    FILE *file = fopen(path, "wb");
    if (!file) return;
    char *binary = clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) ? NULL : (char *)malloc(size);
    if (binary && !clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL)) {
        const uint32_t crc = tuned_crc32(0, binary, size);
        fwrite(binary, 1, size, file);
        fwrite(&crc, sizeof crc, 1, file);
    }
    free(binary);
    fclose(file);
}
