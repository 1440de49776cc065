// Writes its push constants to the bound buffer, which shows both kinds of state as the dispatch saw them.
#version 450

layout(local_size_x = 1) in;
layout(push_constant) uniform Constants { uint pushed[32]; };
layout(set = 0, binding = 0) writeonly buffer Report { uint reported[32]; };

void main() {
    for (int i = 0; i < 32; i++) reported[i] = pushed[i];
}
