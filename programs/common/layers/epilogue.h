// How a layer stores its results. By itself, it adds the old output if READS_C, applies ACTIVATED, and stores that.
// In a whole model, generated code may take the place of all three: it reads other tensors, and it may store another
// type in another order. A kernel allows that by
//   - putting EPILOGUE_PARAMETERS after the parameter for its output, and passing EPILOGUE_NAMES on to its functions;
//   - writing its output only with OUTPUT, OUTPUT4, OUTPUTV or OUTPUTV_ANY, which are like element.h's STORE macros.
// A vector must lie within one row of the output, whose length the program gives as its Tensor's `row`.
#pragma once
#include "activation.h"

// The generated code defines EPILOGUE, EPILOGUE_ROW, the two macros above, and the functions epilogue1, epilogue4 and
// epilogue8, which finish and store that many aligned sums.
// <epilogue>

#ifndef EPILOGUE
#define EPILOGUE 0
#define EPILOGUE_PARAMETERS(kind)
#define EPILOGUE_NAMES
#define OUTPUT STORE
#define OUTPUT4 STORE4
#define OUTPUTV STOREV
#define OUTPUTV_ANY STOREV_ANY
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

#define EPILOGUE_PLACE(at, lane) (uint)(at) / EPILOGUE_ROW, (uint)(at) % EPILOGUE_ROW + (lane) EPILOGUE_NAMES
#define OUTPUT(c, at, x) epilogue1(x, c, EPILOGUE_PLACE(at, 0))
#define OUTPUT4(c, at, x) epilogue4(x, c, EPILOGUE_PLACE(at, 0))
#define OUTPUT8(c, at, x) epilogue8(x, c, EPILOGUE_PLACE(at, 0))

// A CPU's compiler makes vector code of this loop, as long as it has not unrolled it.
#if defined(__x86_64__) || defined(__aarch64__)
#define FOR_LANES(lane) \
    PRAGMA_OF(clang loop vectorize(assume_safety) vectorize_width(VW) unroll(disable)) for (int lane = 0; lane < VW; lane++)
#define PRAGMA_OF(text) PRAGMA(text)
#else
#define FOR_LANES(lane) UNROLL for (int lane = 0; lane < VW; lane++)
#endif
#define OUTPUTV_ANY(c, at, x)                                                  \
    {                                                                          \
        const Lanes sums_ = {x};                                               \
        FOR_LANES(i_) epilogue1(sums_.lane[i_], c, EPILOGUE_PLACE(at, i_));    \
    }
#if defined(__x86_64__) || defined(__aarch64__) || VW == 2 || VW == 16
#define OUTPUTV OUTPUTV_ANY
#elif VW == 1
#define OUTPUTV OUTPUT
#else
#define OUTPUTV PASTE(OUTPUT, VW)
#endif
#endif
