// A module in which no kernel is plain.
// regenerate: stacked.ptx
// regenerate: stacked.sm_90.cubin -arch=sm_90

extern "C" __global__ void copy_by_local(unsigned *to, const unsigned *from) {
    volatile unsigned words[64];
    words[*from % 64] = *from;
    *to = words[*from % 64];
}
