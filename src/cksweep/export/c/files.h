enum { TUNED_PIECE = 1 << 20 }; /* a large file is read in pieces of this many bytes, and is never in memory whole */

/* A file that is open, on a disk or embedded in this header. */
typedef struct {
    FILE *file;
    const unsigned char *embedded;
    size_t size;
} tuned_stream;

static inline void tuned_stream_close(tuned_stream *stream) {
    if (stream->file) fclose(stream->file);
    memset(stream, 0, sizeof *stream);
}

/* With no folder, it opens an embedded file. Returns 0 if it cannot. */
static inline int tuned_stream_open(tuned_stream *stream, const char *folder, const char *name) {
    char path[4096];
    memset(stream, 0, sizeof *stream);
    if (!folder) {
        const tuned_file *file = tuned_files;
        while (file->name && strcmp(file->name, name)) file++;
        stream->embedded = file->data;
        stream->size = file->size;
        return file->name != NULL;
    }
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return 0;
    if (!(stream->file = fopen(path, "rb"))) return 0;
    const long length = fseek(stream->file, 0, SEEK_END) ? -1 : ftell(stream->file);
    stream->size = (size_t)length;
    if (length < 0) tuned_stream_close(stream);
    return length >= 0;
}

/* Returns 0 unless it has read all `size` bytes from the offset `at`. */
static inline int tuned_stream_read(tuned_stream *stream, size_t at, char *data, size_t size) {
    if (at > stream->size || size > stream->size - at) return 0;
    if (stream->file) return !fseek(stream->file, (long)at, SEEK_SET) && fread(data, 1, size, stream->file) == size;
    if (stream->embedded) memcpy(data, stream->embedded + at, size);
    return stream->embedded != NULL;
}

/* Closes the stream, and returns all its bytes and a zero after them, to be freed; NULL if they cannot be read. */
static inline char *tuned_stream_take(tuned_stream *stream, size_t *size) {
    char *data = (char *)calloc(stream->size + 1, 1);
    *size = stream->size;
    if (data && !tuned_stream_read(stream, 0, data, *size)) {
        free(data);
        data = NULL;
    }
    tuned_stream_close(stream);
    return data;
}

/* A file's bytes and a zero after them, to be freed; NULL if it cannot be read. With no folder, an embedded file's. */
static inline char *tuned_read(const char *folder, const char *name, size_t *size) {
    tuned_stream stream;
    return tuned_stream_open(&stream, folder, name) ? tuned_stream_take(&stream, size) : NULL;
}

/* Continues zlib's CRC-32, eight bytes at a time. table[k][b] is the remainder of the byte b with k zeros after it. */
static inline uint32_t tuned_crc32(uint32_t earlier, const char *data, size_t size) {
    uint32_t table[8][256], crc = ~earlier;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 64; bit++) {
            remainder = (remainder >> 1) ^ (remainder & 1 ? 0xEDB88320u : 0);
            table[bit / 8][byte] = remainder;
        }
    }
    const unsigned char *at = (const unsigned char *)data;
    for (; size >= 8; size -= 8, at += 8)
        crc = table[7][at[0] ^ (crc & 255)] ^ table[6][at[1] ^ (crc >> 8 & 255)] ^ table[5][at[2] ^ (crc >> 16 & 255)] ^
              table[4][at[3] ^ (crc >> 24)] ^ table[3][at[4]] ^ table[2][at[5]] ^ table[1][at[6]] ^ table[0][at[7]];
    for (; size; size--, at++) crc = table[0][*at ^ (crc & 255)] ^ (crc >> 8);
    return ~crc;
}

/* Removes a text's BOM and carriage returns, which an editor or a checkout may add, and returns its new size. */
static inline size_t tuned_plain_text(char *text, size_t size) {
    size_t length = 0;
    for (size_t at = strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3; at < size; at++)
        if (text[at] != '\r') text[length++] = text[at];
    text[length] = 0;
    return length;
}

/* Whether a file has this CRC. A text is read as one piece, since only its start can be a BOM. */
static inline int tuned_stream_matches(tuned_stream *stream, int is_text, uint32_t expected) {
    const size_t most = is_text ? stream->size : (size_t)TUNED_PIECE;
    char *piece = (char *)calloc(most + 1, 1);
    int is_read = piece != NULL;
    uint32_t crc = 0;
    for (size_t at = 0; is_read && at < stream->size; at += most) {
        const size_t size = stream->size - at < most ? stream->size - at : most;
        is_read = tuned_stream_read(stream, at, piece, size);
        crc = tuned_crc32(crc, piece, is_text ? tuned_plain_text(piece, size) : size);
    }
    free(piece);
    return is_read && crc == expected;
}

/* Opens one of the export's files, but only if it is the one that this header was written with. */
static inline cl_int tuned_open_exported(tuned_stream *stream, const char *folder, const char *name) {
    const tuned_digest *digest = tuned_digests;
    while (digest->name && strcmp(digest->name, name)) digest++;
    const char *places[] = {name, digest->staged, NULL};
    cl_int error = TUNED_NO_FILE;
    for (const char **place = places; *place; place++) {
        if (!tuned_stream_open(stream, folder, *place)) continue;
        if (!TUNED_GUARDED || tuned_stream_matches(stream, strstr(name, ".cl") != NULL, digest->crc)) return CL_SUCCESS;
        tuned_stream_close(stream);
        error = TUNED_OTHER_FILE;
    }
    TUNED_SAY("%s/%s %s\n", folder ? folder : "(embedded)", name,
              error == TUNED_NO_FILE ? "is missing" : "is damaged, or belongs to another export than this program's kernels.h");
    return error;
}

/* Reads such a file as tuned_read does. */
static inline cl_int tuned_read_exported(const char *folder, const char *name, char **data, size_t *size) {
    tuned_stream stream;
    const cl_int error = tuned_open_exported(&stream, folder, name);
    *data = error ? NULL : tuned_stream_take(&stream, size);
    if (!*data) return error ? error : CL_OUT_OF_HOST_MEMORY;
    if (strstr(name, ".cl")) *size = tuned_plain_text(*data, *size);
    return CL_SUCCESS;
}
