// For GPUs (see stream.h). Vectors travel as whole words: some compilers split up a vector of bytes or shorts.
#include "absdiff.h"

#define WORDS(X) (VW * X##_BYTES / 4)
#define PER_WORD(X) (4 / X##_BYTES)
#define ELEMENT(X, words, e) (TYPE(X))((words)[(e) / PER_WORD(X)] >> (e) % PER_WORD(X) * 8 * X##_BYTES)

INLINE void load_words(uint *words, __global const void *from, int count) {
    if (count == 4) {
        const uint4 v = load_16_bytes(from);
        words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
    } else if (count == 2) {
        const uint2 v = *(__global const uint2 *)from;
        words[0] = v.x, words[1] = v.y;
    } else {
        words[0] = *(__global const uint *)from;
    }
}

STREAM_KERNEL absdiff(ABSDIFF_ARGUMENTS) {
    const int group = get_group_id(0), lane = get_local_id(0);
    FOR_SPANS(span) {
        uint left[HELD][4], right[HELD][4];
        FOR_HELD(i) {
            load_words(left[i], a + AT(span, i), WORDS(A));
            load_words(right[i], b + AT(span, i), WORDS(B));
        }
        FOR_HELD(i) {
            uint words[4] = {0, 0, 0, 0};
#if PTX && OUT_BYTES == 1
            UNROLL for (int w = 0; w < WORDS(OUT); w++)
                asm("vabsdiff4.u32.u32.u32 %0, %1, %2, %3;"
                    : "=r"(words[w]) : "r"(left[i][w]), "r"(right[i][w]), "r"(0));
#else
            UNROLL for (int e = 0; e < VW; e++)
                words[e / PER_WORD(OUT)] |= (uint)distance_of(ELEMENT(A, left[i], e), ELEMENT(B, right[i], e))
                                            << e % PER_WORD(OUT) * 8 * OUT_BYTES;
#endif
            __global void *to = out + AT(span, i);
            if (WORDS(OUT) == 4) *(__global uint4 *)to = (uint4)(words[0], words[1], words[2], words[3]);
            if (WORDS(OUT) == 2) *(__global uint2 *)to = (uint2)(words[0], words[1]);
            if (WORDS(OUT) == 1) *(__global uint *)to = words[0];
        }
    }
    FOR_REST(at) out[at] = distance_of(a[at], b[at]);
}
