// All that the agent uses of the C library. Zig ships no Android headers, so it is declared here, in
// terms that hold for bionic and glibc on 64-bit Linux. build.py makes Android's link stubs from these lines.
#pragma once
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct timespec { long seconds, nanoseconds; };
struct pollfd { int fd; short events, seen; };
struct rlimit { unsigned long soft, hard; };
enum { CLOCK_MONOTONIC = 1, EINTR = 4, POLLRDHUP = 0x2000, RLIMIT_CORE = 4, RTLD_NOW = 2 };

#define LIBC extern
#define LIBDL extern

LIBC _Noreturn void _exit(int);
LIBC int clock_gettime(int, struct timespec *);
LIBC int dup(int);
LIBC int dup2(int, int);
LIBC void free(void *);
LIBC int getpid(void);
LIBC void *malloc(size_t);
LIBC void *memcpy(void *, const void *, size_t);
LIBC void *memset(void *, int, size_t);
LIBC int poll(struct pollfd *, unsigned long, int);
LIBC int pthread_create(unsigned long *, const void *, void *(*)(void *), void *);
LIBC long read(int, void *, size_t);
LIBC int setrlimit(int, const struct rlimit *);
LIBC size_t strlen(const char *);
LIBC char *strstr(const char *, const char *);
LIBC int vsnprintf(char *, size_t, const char *, va_list);
LIBC long write(int, const void *, size_t);
LIBDL char *dlerror(void);
LIBDL void *dlopen(const char *, int);
LIBDL void *dlsym(void *, const char *);

#ifdef __ANDROID__
LIBC int *__errno(void);
LIBC _Noreturn void __libc_init(void *, void (*)(void), int (*)(int, char **), void *);
#define errno (*__errno())
#else
extern int *__errno_location(void);
#define errno (*__errno_location())
#endif
