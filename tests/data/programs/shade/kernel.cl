__constant sampler_t EDGE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

__kernel void shade(__read_only image2d_t photo, __write_only image2d_t mean, __global float *grey) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    const float4 pixel = (read_imagef(photo, EDGE, at) + read_imagef(photo, EDGE, at + (int2)(STEP, 0))) / 2;
    write_imagef(mean, at, pixel);
    grey[at.y * get_global_size(0) + at.x] = pixel.x + pixel.y + pixel.z;
}
