// The engine's own kernels: they check a trial where its tensors are, so that none has to travel.
// RUN: consecutive elements a work-item takes at a time (1 on a GPU, many on a CPU).
// HALF or INTEGER: the type of the output to compare.

#define FOR_EACH(i, first, end)                                                                     \
    for (uint run = (first) + get_global_id(0) * RUN; run < (end); run += get_global_size(0) * RUN) \
        for (uint i = run, stop = min(run + RUN, (end)); i < stop; i++)

// Adds to sums[slot + z] a hash of the words firsts[z]..ends[z] of buffer z, which any change to a single word alters.
// Its mask drops the bytes of the first word that belong to a tensor. A launch takes eight zones, as it costs more than most do.
typedef __global const uint *words_of;
#define OF_ZONE(v) (z == 0 ? v##0 : z == 1 ? v##1 : z == 2 ? v##2 : z == 3 ? v##3 : z == 4 ? v##4 : z == 5 ? v##5 : z == 6 ? v##6 : v##7)

__kernel void fingerprint(words_of w0, words_of w1, words_of w2, words_of w3, words_of w4, words_of w5, words_of w6, words_of w7,
                          uint8 firsts, uint8 ends, uint8 masks, uint zones, __global uint *sums, uint slot) {
    for (uint z = 0; z < zones; z++) {
        const words_of words = OF_ZONE(w);
        const uint first = OF_ZONE(firsts.s), end = OF_ZONE(ends.s), first_mask = OF_ZONE(masks.s);
        uint sum = 0;
        FOR_EACH(i, first, end) {
            uint h = ((words[i] & (i == first ? first_mask : ~0u)) ^ (i * 0x9E3779B1u)) * 0x85EBCA6Bu;
            sum += (h ^ (h >> 15)) * 0xC2B2AE35u;
        }
        if (sum) atomic_add(sums + slot + z, sum);
    }
}

#ifdef INTEGER
typedef INTEGER element;
#elif HALF
typedef half element;
#define LOAD(p, i) vload_half(i, p)
#else
typedef float element;
#define LOAD(p, i) p[i]
#endif

// verdict, zeroed beforehand: the count of wrong elements, the first one's index with its bits flipped,
// then each work-item's sum of squared errors, in units of 1 / scale.
__kernel void compare(__global const element *output, __global const float *reference,
                      __global const float *limits, uint size, float looseness, float scale,
                      __global uint *verdict) {
    uint wrong = 0, first = ~0u;
    float squares = 0.0f;
    FOR_EACH(i, 0u, size) {
#ifdef INTEGER  // the reference holds ints
        const float error = output[i] == ((__global const int *)reference)[i] ? 0.0f : INFINITY;
#else
        const float got = LOAD(output, i), want = reference[i];
        const float error = got == want || (got != got && want != want) ? 0.0f : fabs(got - want);
#endif
        if (error < INFINITY && error <= limits[i] * looseness) {
            squares += (error * scale) * (error * scale);
        } else {
            wrong++;
            first = min(first, i);
        }
    }
    if (wrong) {
        atomic_add(verdict, wrong);
        atomic_max(verdict + 1, ~first);
    }
    verdict[2 + get_global_id(0)] = as_uint(squares);
}

// Puts back a tensor that the operation both reads and writes.
__kernel void restore(__global uint *target, __global const uint *source, uint words, uint odd_bytes) {
    FOR_EACH(i, 0u, words) target[i] = source[i];
    FOR_EACH(i, 0u, odd_bytes) ((__global uchar *)(target + words))[i] = ((__global const uchar *)(source + words))[i];
}

// Keeps a GPU busy while the host queues launches, so that no time includes waiting for the host.
__kernel void hold(__global uint *sink, uint steps) {
    uint x = steps;
    for (uint i = 0; i < steps; i++) x = x * x + i;
    sink[0] = x;
}

// The probes of behaviour.py. Each leaves a rounded number in v[0], and a subnormal one in v[1].
__kernel void probe_floats(__global float *v) {
    v[0] = v[0] + v[1];
    v[1] = v[2] * v[3];
}

#if HALF
// v[2] holds both numbers as halves. Where there is half arithmetic, v[3] holds them as a cast gives them.
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

__kernel void store_halves(__global float *v) {
    vstore_half2(vload2(0, v), 0, (__global half *)(v + 2));
#ifdef cl_khr_fp16
    v[3] = as_float(convert_half2(vload2(0, v)));
#endif
}

__kernel void load_halves(__global float *v) {
    float2 loaded = vload_half2(0, (__global half *)(v + 2));
#ifdef cl_khr_fp16
    loaded = fmin(loaded, convert_float2(as_half2(v[3])));
#endif
    vstore2(loaded, 0, v);
}

#ifdef __IMAGE_SUPPORT__
__kernel void store_pixel(__global float *v, __write_only image2d_t image) {
    write_imagef(image, (int2)(0, 0), vload4(0, v));
}

__kernel void load_pixel(__global float *v, __read_only image2d_t image) {
    vstore4(read_imagef(image, (int2)(0, 0)), 0, v);
}
#endif
#endif
