// The function that a layer applies to each finished sum: the ReLU if RELU, or else the one that ACTIVATION numbers
// (see post_operations.py). ACTIVATED takes a variable that is a float or a vector, and lets NaN through.
#pragma once
#include "element.h"

// GELU and SiLU are x times a gate that rises from 0 to 1. Within EDGE of zero the gate is 1/2 + x P(x^2) / Q(x^2),
// a minimax fit that is off by under 2e-7. That needs no call, so it serves vectors of any length on any driver.
#define QUINTIC(t, a, b, c, d, e, f) (a + (t) * (b + (t) * (c + (t) * (d + (t) * (e + (t) * f)))))
#define GATED(x) ((x) < -EDGE ? 0.0f : (x) > EDGE ? (x) : (x) * (0.5f + (x) * GATE_P((x) * (x)) / GATE_Q((x) * (x))))

#if ACTIVATION == 1  // relu6
#define ACTIVATED(x) ((x) > 6.0f ? 6.0f : RECTIFY(x))
#elif ACTIVATION == 2  // hard_swish
#define ACTIVATED(x) ((x) < -3.0f ? 0.0f : (x) > 3.0f ? (x) : (x) * ((x) * (1.0f / 6) + 0.5f))
#elif ACTIVATION == 3 && PTX  // silu, by two instructions that NVIDIA keeps within 2 ulp
#define ACTIVATED(x) ((x) < -17.0f ? 0.0f : (x) * native_recip(1.0f + native_exp2((x) * -M_LOG2E_F)))
#elif ACTIVATION == 3  // silu
#define EDGE 17.0f
#define GATE_P(t) QUINTIC(t, 0.25f, 8.82204063e-3f, 6.94907576e-5f, 1.67313871e-7f, 1.11767824e-10f, 9.48629382e-15f)
#define GATE_Q(t) QUINTIC(t, 1.0f, 0.118621498f, 1.82975433e-3f, 7.89028581e-6f, 1.03758406e-8f, 3.00231519e-12f)
#define ACTIVATED GATED
#elif ACTIVATION == 4  // gelu
#define EDGE 5.5f
#define GATE_P(t) QUINTIC(t, 0.398942232f, 3.38527784e-2f, 4.67726914e-3f, 1.68827071e-4f, 6.35213064e-6f, 2.27493224e-8f)
#define GATE_Q(t) QUINTIC(t, 1.0f, 0.251522243f, 2.86459494e-2f, 1.88445277e-3f, 7.36479706e-5f, 1.19750359e-6f)
#define ACTIVATED GATED
#elif ACTIVATION == 5  // gelu_tanh
#define EDGE 5.25f
#define GATE_P(t) QUINTIC(t, 0.398942322f, 3.02379970e-2f, 3.63148632e-3f, 1.32658388e-4f, 7.10140694e-6f, 2.45609257e-8f)
#define GATE_Q(t) QUINTIC(t, 1.0f, 0.243287832f, 2.42782012e-2f, 1.29520136e-3f, 7.57499438e-5f, 1.33412607e-6f)
#define ACTIVATED GATED
#elif RELU
#define ACTIVATED RECTIFY
#else
#define ACTIVATED(x) (x)
#endif

// ACTIVATED_FLOAT takes only a float, and ACTIVATE_VECTOR changes a floatv in place. For a result in float16, they use
// NVIDIA's instruction for tanh, in a third of the time: each gate is (1 + tanh(x R(x^2))) / 2, for GELU by a fit that
// leaves the result off by under 3e-5.
#if PTX && CK_FLOAT16 && ACTIVATION >= 3
INLINE float gated_by_tanh(float x) {
    const float t = fmin(x * x, 36.0f), halved = fmax(0.5f * x, -12.0f);  // so that -INFINITY gives 0
    const float gelu = 0.797507878f + t * (3.70056510e-2f - t * 3.51517557e-4f);
    float rising = x * (ACTIVATION == 3 ? 0.5f : ACTIVATION == 4 ? gelu : 0.797884561f + t * 3.56774081e-2f);
    asm("tanh.approx.f32 %0, %0;" : "+f"(rising));
    return halved + halved * rising;
}
#define ACTIVATED_FLOAT gated_by_tanh
#define ACTIVATE_VECTOR(x)                                                                    \
    {                                                                                         \
        Lanes each = {x};                                                                     \
        UNROLL for (int at = 0; at < VW; at++) each.lane[at] = gated_by_tanh(each.lane[at]); \
        x = each.all;                                                                         \
    }
#elif PTX && ACTIVATION >= 4  // the same fit, without the branches that a division would be put behind
INLINE float gated_by_fit(float x) {
    const float gated = x * (0.5f + x * GATE_P(x * x) * native_recip(GATE_Q(x * x)));
    return x < -EDGE ? 0.0f : x > EDGE ? x : gated;
}
#define ACTIVATED_FLOAT gated_by_fit
#define ACTIVATE_VECTOR(x) x = ACTIVATED(x)
#else
#define ACTIVATED_FLOAT(x) ACTIVATED(x)
#define ACTIVATE_VECTOR(x) x = ACTIVATED(x)
#endif
