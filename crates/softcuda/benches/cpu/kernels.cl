// The kernels of crates/workloads/gpu/kernels.cu, for OpenCL.

#define BLOCK 256
#define TILE 16

kernel void saxpy(int n, float a, global const float *x, global float *y) {
    int i = get_global_id(0);
    if (i < n) y[i] = a * x[i] + y[i];
}

kernel void sobel(global const uchar *in, global uchar *out, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
    global const uchar *above = in + (y - 1) * width + x, *here = above + width, *below = here + width;
    int across = above[1] + 2 * here[1] + below[1] - above[-1] - 2 * here[-1] - below[-1];
    int down = below[-1] + 2 * below[0] + below[1] - above[-1] - 2 * above[0] - above[1];
    out[y * width + x] = min(abs(across) + abs(down), 255u);
}

static float normal(float x) {
    float t = 1.0f / (1.0f + 0.2316419f * fabs(x));
    float series = t * (0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.821256f + t * 1.3302744f))));
    float tail = 0.39894228f * exp(-0.5f * x * x) * series;
    return x > 0 ? 1.0f - tail : tail;
}

kernel void black_scholes(int n, global const float *price, global const float *strike, global const float *years,
                          float rate, float volatility, global float *call) {
    int i = get_global_id(0);
    if (i >= n) return;
    float spread = volatility * sqrt(years[i]);
    float d = (log(price[i] / strike[i]) + rate * years[i]) / spread + 0.5f * spread;
    call[i] = price[i] * normal(d) - strike[i] * exp(-rate * years[i]) * normal(d - spread);
}

kernel void nbody(int n, global const float4 *bodies, global float4 *accelerations) {
    local float4 others[BLOCK];
    int i = get_global_id(0);
    float4 self = bodies[i], sum = {0, 0, 0, 0};
    for (int start = 0; start < n; start += BLOCK) {
        others[get_local_id(0)] = bodies[start + get_local_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < BLOCK; j++) {
            float4 other = others[j];
            float dx = other.x - self.x, dy = other.y - self.y, dz = other.z - self.z;
            float inverse = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
            float pull = other.w * inverse * inverse * inverse;
            sum.x += dx * pull;
            sum.y += dy * pull;
            sum.z += dz * pull;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    accelerations[i] = sum;
}

kernel void gemm(int n, global const float *a, global const float *b, global float *c) {
    local float left[TILE][TILE], right[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1), row = get_group_id(1) * TILE + y, column = get_group_id(0) * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

kernel void mandelbrot(global uint *steps, int side) {
    int column = get_global_id(0), row = get_global_id(1);
    if (column >= side || row >= side) return;
    float cx = column * (3.0f / side) - 2.0f, cy = row * (3.0f / side) - 1.5f;
    float x = 0, y = 0;
    uint n = 0;
    for (; n < 256 && x * x + y * y <= 4.0f; n++) {
        float next = x * x - y * y + cx;
        y = 2.0f * x * y + cy;
        x = next;
    }
    steps[row * side + column] = n;
}

// A macro, since a function takes pointers into only one address space.
#define ORDER_PAIR(keys, pair, stride, offset, run)       \
    do {                                                  \
        uint low = 2 * (pair) - ((pair) & (stride - 1));  \
        uint a = keys[low], b = keys[low + stride];       \
        if ((a > b) == (((offset + low) & run) == 0)) {   \
            keys[low] = b;                                \
            keys[low + stride] = a;                       \
        }                                                 \
    } while (0)

kernel void sort_far(global uint *keys, uint run, uint stride) {
    uint pair = get_global_id(0);
    ORDER_PAIR(keys, pair, stride, 0, run);
}

kernel void sort_near(global const uint *in, global uint *out, uint first, uint last) {
    local uint keys[2 * BLOCK];
    uint t = get_local_id(0), offset = get_group_id(0) * 2 * BLOCK;
    keys[t] = in[offset + t];
    keys[t + BLOCK] = in[offset + t + BLOCK];
    for (uint run = first; run <= last; run *= 2) {
        for (uint stride = min(run / 2, (uint)BLOCK); stride > 0; stride /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            ORDER_PAIR(keys, t, stride, offset, run);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    out[offset + t] = keys[t];
    out[offset + t + BLOCK] = keys[t + BLOCK];
}

kernel void histogram(int n, global const uchar *bytes, global uint *bins) {
    local uint counts[BLOCK];
    counts[get_local_id(0)] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        atomic_add(&counts[bytes[i]], 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&bins[get_local_id(0)], counts[get_local_id(0)]);
}

kernel void reduce(int n, global const float *in, global float *out) {
    local float sums[BLOCK];
    int t = get_local_id(0), i = get_group_id(0) * 2 * BLOCK + t;
    sums[t] = (i < n ? in[i] : 0.0f) + (i + BLOCK < n ? in[i + BLOCK] : 0.0f);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = get_local_size(0) / 2; reach > 0; reach /= 2) {
        if (t < reach) sums[t] += sums[t + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) out[get_group_id(0)] = sums[0];
}

kernel void scan(global const float *in, global float *out) {
    local float sums[BLOCK];
    uint t = get_local_id(0), i = get_global_id(0);
    sums[t] = in[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint step = 1; step < BLOCK; step *= 2) {
        float left = t >= step ? sums[t - step] : 0.0f;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[t] += left;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[i] = sums[t];
}

typedef struct {
    float low[3];
    int first;
    float high[3];
    int count;
} Node;

kernel void trace(global const Node *nodes, global const float *corners, global float *depths, int side) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= side || y >= side) return;
    float3 origin = {0.5f, 0.5f, -1.0f}, direction = {(x + 0.5f) / side - 0.5f, (y + 0.5f) / side - 0.5f, 1.5f};
    float3 inverse = {1.0f / direction.x, 1.0f / direction.y, 1.0f / direction.z};
    float nearest = 10.0f;
    int stack[32], size = 0;
    stack[size++] = 0;
    while (size > 0) {
        Node node = nodes[stack[--size]];
        float3 a = (vload3(0, node.low) - origin) * inverse, b = (vload3(0, node.high) - origin) * inverse;
        float enter = fmax(fmax(fmin(a.x, b.x), fmin(a.y, b.y)), fmin(a.z, b.z));
        float leave = fmin(fmin(fmax(a.x, b.x), fmax(a.y, b.y)), fmax(a.z, b.z));
        if (enter > leave || enter > nearest || leave < 0) continue;
        if (node.count == 0) {
            stack[size++] = node.first + 1;
            stack[size++] = node.first;
        }
        for (int i = node.first; i < node.first + node.count; i++) {
            float3 corner = vload3(3 * i, corners);
            float3 ab = vload3(3 * i + 1, corners) - corner, ac = vload3(3 * i + 2, corners) - corner;
            float3 from = origin - corner, p = cross(direction, ac), q = cross(from, ab);
            float scale = 1.0f / dot(ab, p);
            float u = dot(from, p) * scale, v = dot(direction, q) * scale, t = dot(ac, q) * scale;
            if (u >= 0 && v >= 0 && u + v <= 1 && t > 0 && t < nearest) nearest = t;
        }
    }
    depths[y * side + x] = nearest;
}
