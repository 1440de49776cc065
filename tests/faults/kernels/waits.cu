// A kernel that runs for as long as the host wants.

extern "C" __global__ void wait_for_host(volatile unsigned *has_started, volatile unsigned *may_end) {
    *has_started = 1;
    while (!*may_end) {
    }
}
