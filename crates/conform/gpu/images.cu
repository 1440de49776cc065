// Runs one texture or surface instruction for each probe. `support/probe.rs` mirrors the types.
// regenerate: images.sm_80.cubin -arch=sm_80
// regenerate: images.sm_90.cubin -arch=sm_90
// regenerate: images.fatbin -arch=sm_90 -Xfatbin=-compress-all

enum Shape { line, plane, volume, lines, planes, cube, cubes };

enum Op {
    sample, fetch, store_formatted, load, store, fetch_offset, sample_base, gradient, offset, gather_r, gather_g,
    gather_b, gather_a, halves, single_halves, guarded, in_vector, load_clamped, load_byte, store_byte, load_wide,
    store_wide, store_one, store_pair, reduce_max, texture_size, surface_size,
};

// Each word is a float or an integer, as the instruction wants.
struct Probe {
    unsigned layer, x, y, z, level, data[4];
};

// %0 to %3 are the data, %4 is the handle, and %5 to %9 are the layer, the coordinates and the level.
#define RUN(text)                                                          \
    asm volatile(text                                                      \
                 : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w)              \
                 : "l"(handle), "r"(p.layer), "r"(p.x), "r"(p.y), "r"(p.z), "r"(p.level) \
                 : "memory")
// Each of the two masks has one bit. A `switch` would become an indirect branch.
#define ON(op, shape, text) if (ops >> op & shapes >> shape & 1) RUN(text);
#define DATA "{%0, %1, %2, %3}"
#define AT_2D "[%4, {%6, %7}]"
#define ON_EACH_SHAPE(op, head, middle, tail)                         \
    ON(op, line, head ".1d" middle "[%4, {%6}]" tail)                 \
    ON(op, plane, head ".2d" middle AT_2D tail)                       \
    ON(op, volume, head ".3d" middle "[%4, {%6, %7, %8, %8}]" tail)   \
    ON(op, lines, head ".a1d" middle "[%4, {%5, %6}]" tail)           \
    ON(op, planes, head ".a2d" middle "[%4, {%5, %6, %7, %7}]" tail)

#define KERNEL(name)                                                                                          \
    extern "C" __global__ void name(unsigned long long handle, const Probe *probes, uint4 *results,           \
                                    unsigned count, unsigned ops, unsigned shapes)
#define BEGIN                                                   \
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;     \
    if (index >= count) return;                                 \
    Probe p = probes[index];                                    \
    uint4 d = {p.data[0], p.data[1], p.data[2], p.data[3]};

KERNEL(probe) {
    BEGIN
    ON_EACH_SHAPE(sample, "tex.level", ".v4.f32.f32 " DATA ", ", ", %9;")
    ON(sample, cube, "tex.level.cube.v4.f32.f32 " DATA ", [%4, {%6, %7, %8, %8}], %9;")
    ON(sample, cubes, "tex.level.acube.v4.f32.f32 " DATA ", [%4, {%5, %6, %7, %8}], %9;")
    ON_EACH_SHAPE(fetch, "tex.level", ".v4.u32.s32 " DATA ", ", ", %9;")
    ON_EACH_SHAPE(store_formatted, "sust.p", ".v4.b32.zero ", ", " DATA ";")
    ON_EACH_SHAPE(load, "suld.b", ".b32.zero {%0}, ", ";")
    ON_EACH_SHAPE(store, "sust.b", ".b32.zero ", ", {%0};")
    ON(fetch_offset, line, "tex.level.1d.v4.u32.s32 " DATA ", [%4, {%6}], %9, {3};")
    ON(sample_base, plane, "tex.2d.v4.f32.f32 " DATA ", " AT_2D ";")
    ON(gradient, plane, "tex.grad.2d.v4.f32.f32 " DATA ", " AT_2D ", {%0, %1}, {%2, %3};")
    ON(offset, plane, "tex.level.2d.v4.f32.f32 " DATA ", " AT_2D ", %9, {3, -2};")
    ON(gather_r, plane, "tld4.r.2d.v4.f32.f32 " DATA ", " AT_2D ";")
    ON(gather_g, plane, "tld4.g.2d.v4.f32.f32 " DATA ", " AT_2D ";")
    ON(gather_b, plane, "tld4.b.2d.v4.f32.f32 " DATA ", " AT_2D ";")
    ON(gather_a, plane, "tld4.a.2d.v4.f32.f32 " DATA ", " AT_2D ";")
    ON(halves, plane,
       "{ .reg .b32 pair<2>; .reg .b16 half<4>; tex.2d.v2.f16x2.f32 {pair0, pair1}, " AT_2D ";"
       "mov.b32 {half0, half1}, pair0; mov.b32 {half2, half3}, pair1; cvt.f32.f16 %0, half0;"
       "cvt.f32.f16 %1, half1; cvt.f32.f16 %2, half2; cvt.f32.f16 %3, half3; }")
    ON(single_halves, plane,
       "{ .reg .f16 half<4>; tex.2d.v4.f16.f32 {half0, half1, half2, half3}, " AT_2D "; cvt.f32.f16 %0, half0;"
       "cvt.f32.f16 %1, half1; cvt.f32.f16 %2, half2; cvt.f32.f16 %3, half3; }")
    ON(guarded, plane,
       "{ .reg .pred on; setp.eq.u32 on, %5, 0; @on tex.2d.v4.f32.f32 " DATA ", " AT_2D ";"
       "@!on tld4.r.2d.v4.f32.f32 " DATA ", " AT_2D "; }")
    ON(in_vector, plane,
       "{ .reg .v4 .b32 texel; .reg .pred resident; tex.2d.v4.f32.f32 texel|resident, " AT_2D ";"
       "@resident mov.v4.b32 " DATA ", texel; }")
    ON(load_clamped, plane, "suld.b.2d.b32.clamp {%0}, " AT_2D ";")
    ON(load_byte, plane, "{ .reg .b16 byte; suld.b.2d.b8.zero {byte}, " AT_2D "; cvt.u32.u8 %0, byte; }")
    ON(store_byte, plane, "{ .reg .b16 byte; cvt.u16.u32 byte, %0; sust.b.2d.b8.zero " AT_2D ", {byte}; }")
    ON(load_wide, plane, "suld.b.2d.v4.b32.zero " DATA ", " AT_2D ";")
    ON(store_wide, plane, "sust.b.2d.v4.b32.zero " AT_2D ", " DATA ";")
    ON(store_one, plane, "sust.p.2d.b32.zero " AT_2D ", {%0};")
    ON(store_pair, plane, "sust.p.2d.v2.b32.zero " AT_2D ", {%0, %1};")
    ON(reduce_max, plane, "sured.b.max.2d.u32.zero " AT_2D ", %0;")
    ON(texture_size, volume,
       "txq.level.width.b32 %0, [%4], %9; txq.level.height.b32 %1, [%4], %9; txq.level.depth.b32 %2, [%4], %9;"
       "txq.width.b32 %3, [%4];")
    ON(surface_size, volume, "suq.width.b32 %0, [%4]; suq.height.b32 %1, [%4]; suq.depth.b32 %2, [%4];")
    results[index] = d;
}

// A coordinate beyond the edge is a fault.
KERNEL(strict_load) {
    BEGIN
    RUN("suld.b.2d.b32.trap {%0}, " AT_2D ";");
    results[index] = d;
}

// Each thread fetches the first texel of a texture of its own.
extern "C" __global__ void first_texels(const unsigned long long *handles, uint4 *results) {
    uint4 d;
    asm volatile("tex.2d.v4.u32.s32 " DATA ", [%4, {%5, %5}];"
                 : "=r"(d.x), "=r"(d.y), "=r"(d.z), "=r"(d.w)
                 : "l"(handles[threadIdx.x]), "r"(0));
    results[threadIdx.x] = d;
}

extern "C" __global__ void read_word(const unsigned *from, unsigned *to) {
    *to = *from;
}
