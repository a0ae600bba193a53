// How a layer stores its results. By itself, it adds the old output if READS_C, applies ACTIVATED, and stores that.
// In a whole model, generated code may take the place of all three: it reads other tensors, and it may store another
// type in another order. A kernel allows that by
//   - putting EPILOGUE_PARAMETERS after the parameter for its output, and passing EPILOGUE_NAMES on to its functions;
//   - writing its output only with OUTPUT, OUTPUT4, OUTPUTV or OUTPUTV_ANY, which are like element.h's STORE macros.
// A vector must lie within one row of the output, whose length the program gives as its Tensor's `row`.
#pragma once
#include "activation.h"

#if defined(__x86_64__) || defined(__aarch64__)
#define ON_CPU 1
#endif

#if PTX
#define PREFETCH_OPERAND(p) asm volatile("prefetch.global.L2 [%0];" ::"l"(p))
#else
#define PREFETCH_OPERAND PREFETCH
#endif

// The generated code defines EPILOGUE, EPILOGUE_ROW, the two macros above, and the functions epilogue1, epilogue4 and
// epilogue8, which finish and store that many aligned sums. They take a row, and the number of a vector in it.
// Its prefetch_epilogue is for PREFETCH_OPERANDS, which asks the cache for what a place of the output will read.
// <epilogue>

#ifndef EPILOGUE
#define EPILOGUE 0
#define EPILOGUE_PARAMETERS(kind)
#define EPILOGUE_NAMES
#define OUTPUT STORE
#define OUTPUT4 STORE4
#define OUTPUTV STOREV
#define OUTPUTV_ANY STOREV_ANY
#define PREFETCH_OPERANDS(c, at) if (READS_C) { PREFETCH_OPERAND((c) + (at)); }
#else
#undef READS_C
#undef RELU
#undef ACTIVATED
#undef ACTIVATED_FLOAT
#undef ACTIVATE_VECTOR
#define READS_C 0
#define RELU 0
#define ACTIVATED(x) (x)
#define ACTIVATED_FLOAT(x) (x)
#define ACTIVATE_VECTOR(x)

#define EPILOGUE_CALL(width, c, at, x, lane) \
    epilogue##width(x, c, (uint)(at) / EPILOGUE_ROW, (uint)(at) % EPILOGUE_ROW / width + (lane) EPILOGUE_NAMES)
#define PREFETCH_OPERANDS(c, at) prefetch_epilogue((uint)(at) / EPILOGUE_ROW, (uint)(at) % EPILOGUE_ROW EPILOGUE_NAMES)
#define OUTPUT(c, at, x) EPILOGUE_CALL(1, c, at, x, 0)
#define OUTPUT4(c, at, x) EPILOGUE_CALL(4, c, at, x, 0)
#define OUTPUT8(c, at, x) EPILOGUE_CALL(8, c, at, x, 0)

// A CPU's compiler makes vector code of the loop over the lanes, as long as it has not unrolled it.
#if ON_CPU
#define VECTORISED_BY(width) PRAGMA(clang loop vectorize(assume_safety) vectorize_width(width) unroll(disable))
#else
#define VECTORISED_BY(width) UNROLL
#endif
#define OUTPUTV_ANY(c, at, x)                                                                        \
    {                                                                                                \
        const Lanes sums_ = {x};                                                                     \
        VECTORISED_BY(VW) for (int i_ = 0; i_ < VW; i_++) EPILOGUE_CALL(1, c, at, sums_.lane[i_], i_); \
    }
#if ON_CPU || VW == 2 || VW == 16
#define OUTPUTV OUTPUTV_ANY
#elif VW == 1
#define OUTPUTV OUTPUT
#else
#define OUTPUTV PASTE(OUTPUT, VW)
#endif
#endif
