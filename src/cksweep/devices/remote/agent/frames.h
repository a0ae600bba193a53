// One request and its reply, in the frames of devices/protocol.py.
#pragma once
#include "system.h"

enum { FIELD_BYTES = 9, MAX_PAYLOAD = 1 << 25 };

typedef struct {
    const char *data;
    size_t size;
} Bytes;

// Takes standard output for the replies, so that whatever a driver prints goes to standard error.
void begin_replies(void);
// Waits for a request and gives its code. Exits at the end of the input, or if that is not a frame.
uint32_t receive(void);
void send_reply(void);

// Taking a field that is missing or of the other kind gives 0 or nothing, and refuses the request.
size_t fields_left(void);
bool next_is_number(void);
uint64_t take_number(void);
Bytes take_bytes(void);
const char *take_text(void);

void put_number(uint64_t);
void put_text(const char *);
void *put_bytes(size_t);  // room for the caller to fill; the size is the caller's to check

// The first refusal takes the place of the reply. `error` is OpenCL's, or 0 for a bad request.
void refuse(int error, const char *message);
bool refused(void);
bool require(bool holds, const char *otherwise);  // false if the request is refused, for any reason
bool all_taken(void);

void *allocate(size_t);   // zeroed; exits if there is no memory
void *temporary(size_t);  // the same, and freed when the reply is sent
__attribute__((format(printf, 1, 2))) const char *format(const char *, ...);  // temporary too
_Noreturn void die(const char *message);
