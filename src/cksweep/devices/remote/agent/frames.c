#include "frames.h"

enum { MAGIC = 0x31534B43, DONE = 0, REFUSED = 1, MAX_MESSAGE = 1 << 16 };  // MAGIC is "CKS1"

typedef struct {
    uint32_t magic, code, length;
} Header;

typedef struct Block {
    struct Block *next;
    max_align_t data[];
} Block;

static int replies;
static Block *blocks;
static const char *next;
static size_t left;
static struct {
    Header header;
    char fields[MAX_PAYLOAD];
} reply;

static void write_all(int file, const void *data, size_t size) {
    for (size_t at = 0; at < size;) {
        const long count = write(file, (const char *)data + at, size - at);
        if (count > 0) at += (size_t)count;
        else if (errno != EINTR) _exit(1);
    }
}

static void read_all(void *data, size_t size) {
    for (size_t at = 0; at < size;) {
        const long count = read(0, (char *)data + at, size - at);
        if (count > 0) at += (size_t)count;
        else if (count == 0 || errno != EINTR) _exit(0);  // drivers crash and hang in their exit handlers
    }
}

_Noreturn void die(const char *message) {
    write_all(2, message, strlen(message));
    _exit(3);
}

void *allocate(size_t size) {
    void *memory = malloc(size);
    if (!memory) die("the agent is out of memory\n");
    return memset(memory, 0, size);
}

void *temporary(size_t size) {
    if (size > 8 * (size_t)MAX_PAYLOAD) die("the agent is out of memory\n");
    Block *block = allocate(sizeof(Block) + size);
    block->next = blocks;
    blocks = block;
    return block->data;
}

const char *format(const char *pattern, ...) {
    va_list values, again;
    va_start(values, pattern);
    va_copy(again, values);
    const int length = vsnprintf(NULL, 0, pattern, values);
    const size_t size = length < 0 ? 1 : (size_t)length + 1;
    char *text = temporary(size);
    vsnprintf(text, size, pattern, again);
    va_end(again);
    va_end(values);
    return text;
}

void begin_replies(void) {
    replies = dup(1);
    dup2(2, 1);
    // The host skips all that a login script or the loader printed before this line.
    const char *greeting = format("\ncksweep agent %d\n", getpid());
    write_all(replies, greeting, strlen(greeting));
}

static uint64_t number_of(const char *field) {
    uint64_t number;
    memcpy(&number, field + 1, sizeof number);
    return number;
}

uint32_t receive(void) {
    Header header;
    read_all(&header, sizeof header);
    if (header.magic != MAGIC || header.length > MAX_PAYLOAD) die("not a frame header\n");
    char *payload = temporary(header.length);
    read_all(payload, header.length);
    // Every length is checked here, so taking a field needs only the count.
    left = 0;
    for (size_t at = 0; at < header.length; left++) {
        if (header.length - at < FIELD_BYTES) die("a field is cut short\n");
        const char *field = payload + at;
        at += FIELD_BYTES;
        if (*field == 'b' && number_of(field) <= header.length - at) at += number_of(field);
        else if (*field != 'i') die("a field has a bad tag or length\n");
    }
    next = payload;
    reply.header = (Header){MAGIC, DONE, 0};
    return header.code;
}

void send_reply(void) {
    write_all(replies, &reply, sizeof(Header) + reply.header.length);
    while (blocks) {
        Block *block = blocks;
        blocks = block->next;
        free(block);
    }
}

size_t fields_left(void) { return left; }

bool next_is_number(void) { return left && *next == 'i'; }

static uint64_t take(char tag) {
    if (!require(left && *next == tag, "a field is missing or of the wrong kind")) return 0;
    left--;
    next += FIELD_BYTES;
    return number_of(next - FIELD_BYTES);
}

uint64_t take_number(void) { return take('i'); }

Bytes take_bytes(void) {
    const size_t size = take('b');
    next += size;
    return (Bytes){next - size, size};
}

const char *take_text(void) {
    const Bytes bytes = take_bytes();
    return memcpy(temporary(bytes.size + 1), bytes.data, bytes.size);
}

static void *put(char tag, uint64_t number, size_t size) {
    if (size > MAX_PAYLOAD || reply.header.length + FIELD_BYTES + size > MAX_PAYLOAD)
        die("a reply is too long\n");
    char *field = reply.fields + reply.header.length;
    *field = tag;
    memcpy(field + 1, &number, sizeof number);
    reply.header.length += (uint32_t)(FIELD_BYTES + size);
    return field + FIELD_BYTES;
}

void put_number(uint64_t number) { put('i', number, 0); }

void *put_bytes(size_t size) { return put('b', size, size); }

void put_text(const char *text) { memcpy(put_bytes(strlen(text)), text, strlen(text)); }

bool refused(void) { return reply.header.code == REFUSED; }

void refuse(int error, const char *message) {
    if (refused()) return;
    const size_t size = strlen(message) < MAX_MESSAGE ? strlen(message) : MAX_MESSAGE;
    reply.header = (Header){MAGIC, REFUSED, 0};
    put_number((uint64_t)(error < 0 ? -(int64_t)error : error));
    memcpy(put_bytes(size), message, size);
}

bool require(bool holds, const char *otherwise) {
    if (!holds && !refused()) refuse(0, format("bad request: %s", otherwise));
    return !refused();
}

bool all_taken(void) { return require(!left, "too many fields"); }
