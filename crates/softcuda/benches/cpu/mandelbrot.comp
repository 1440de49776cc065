// The kernel of that name in kernels.cu, for Vulkan.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 16, local_size_y = 16) in;
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Counts { uint at[]; };
layout(push_constant) uniform Arguments { Counts steps; int side; };

void main() {
    int column = int(gl_GlobalInvocationID.x), row = int(gl_GlobalInvocationID.y);
    if (column >= side || row >= side) return;
    float cx = column * (3.0 / side) - 2.0, cy = row * (3.0 / side) - 1.5;
    float x = 0, y = 0;
    uint n = 0;
    for (; n < 256 && x * x + y * y <= 4.0; n++) {
        float next = x * x - y * y + cx;
        y = 2.0 * x * y + cy;
        x = next;
    }
    steps.at[row * side + column] = n;
}
