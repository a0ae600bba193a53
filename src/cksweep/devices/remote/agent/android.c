// What the NDK's start files would supply.
#include "system.h"

int main(int, char **);

// Bionic reads the API level that a program was built for from this note: 24 is Android 7.
__attribute__((used, aligned(4), section(".note.android.ident"))) static const struct {
    uint32_t owner_size, level_size, type;
    char owner[8];
    uint32_t level;
} ident = {8, 4, 1, "Android", 24};

__attribute__((used)) static void begin(void *stack) {
    static void *no_constructors[6];
    __libc_init(stack, NULL, main, no_constructors);
}

__asm__(".text\n.globl _start\n.type _start, %function\n"
        "_start: mov x29, #0\nmov x30, #0\nmov x0, sp\nb begin\n");
