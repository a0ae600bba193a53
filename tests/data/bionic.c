// A stand-in for Android's libc.so: the two functions that glibc, which it is linked to, does not have.
#include <errno.h>
#include <unistd.h>

int *__errno(void) { return &errno; }

void __libc_init(long *stack, void *unused, int (*main)(int, char **), void *constructors) {
    _exit(main((int)stack[0], (char **)(stack + 1)));
}
