// The benchmarks' kernels, written as for a GPU. softcuda's kernels.cl does the same steps, and general.rs launches both.

constexpr int BLOCK = 256;
constexpr int TILE = 16;

extern "C" __global__ void saxpy(int n, float a, const float *x, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

extern "C" __global__ void sobel(const unsigned char *in, unsigned char *out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= width - 1 || y >= height - 1) return;
    const unsigned char *above = in + (y - 1) * width + x, *here = above + width, *below = here + width;
    int across = above[1] + 2 * here[1] + below[1] - above[-1] - 2 * here[-1] - below[-1];
    int down = below[-1] + 2 * below[0] + below[1] - above[-1] - 2 * above[0] - above[1];
    out[y * width + x] = min(abs(across) + abs(down), 255);
}

// The normal distribution, by formula 26.2.17 of Abramowitz and Stegun.
static __device__ float normal(float x) {
    float t = 1.0f / (1.0f + 0.2316419f * fabsf(x));
    float series = t * (0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.821256f + t * 1.3302744f))));
    float tail = 0.39894228f * expf(-0.5f * x * x) * series;
    return x > 0 ? 1.0f - tail : tail;
}

extern "C" __global__ void black_scholes(int n, const float *price, const float *strike, const float *years,
                                         float rate, float volatility, float *call) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float spread = volatility * sqrtf(years[i]);
    float d = (logf(price[i] / strike[i]) + rate * years[i]) / spread + 0.5f * spread;
    call[i] = price[i] * normal(d) - strike[i] * expf(-rate * years[i]) * normal(d - spread);
}

// A body's w is its mass. `n` is a multiple of the block.
extern "C" __global__ void nbody(int n, const float4 *bodies, float4 *accelerations) {
    __shared__ float4 others[BLOCK];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 self = bodies[i], sum = {0, 0, 0, 0};
    for (int start = 0; start < n; start += BLOCK) {
        others[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
        for (int j = 0; j < BLOCK; j++) {
            float4 other = others[j];
            float dx = other.x - self.x, dy = other.y - self.y, dz = other.z - self.z;
            float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
            float pull = other.w * inverse * inverse * inverse;
            sum.x += dx * pull;
            sum.y += dy * pull;
            sum.z += dz * pull;
        }
        __syncthreads();
    }
    accelerations[i] = sum;
}

// Square matrices, whose side is a multiple of the tile's.
extern "C" __global__ void gemm(int n, const float *a, const float *b, float *c) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

extern "C" __global__ void mandelbrot(unsigned *steps, int side) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= side || row >= side) return;
    float cx = column * (3.0f / side) - 2.0f, cy = row * (3.0f / side) - 1.5f;
    float x = 0, y = 0;
    unsigned n = 0;
    for (; n < 256 && x * x + y * y <= 4.0f; n++) {
        float next = x * x - y * y + cx;
        y = 2.0f * x * y + cy;
        x = next;
    }
    steps[row * side + column] = n;
}

// Bitonic sort. Each thread orders one pair of keys, `stride` apart, in the direction that its run of `run` keys takes.
static __device__ void order_pair(unsigned *keys, unsigned pair, unsigned stride, unsigned offset, unsigned run) {
    unsigned low = 2 * pair - (pair & (stride - 1));
    unsigned a = keys[low], b = keys[low + stride];
    if ((a > b) == (((offset + low) & run) == 0)) {
        keys[low] = b;
        keys[low + stride] = a;
    }
}

extern "C" __global__ void sort_far(unsigned *keys, unsigned run, unsigned stride) {
    order_pair(keys, blockIdx.x * blockDim.x + threadIdx.x, stride, 0, run);
}

// The steps of the runs from `first` to `last` whose pairs lie within one block's keys.
extern "C" __global__ void sort_near(const unsigned *in, unsigned *out, unsigned first, unsigned last) {
    __shared__ unsigned keys[2 * BLOCK];
    unsigned t = threadIdx.x, offset = blockIdx.x * 2 * BLOCK;
    keys[t] = in[offset + t];
    keys[t + BLOCK] = in[offset + t + BLOCK];
    for (unsigned run = first; run <= last; run *= 2) {
        for (unsigned stride = min(run / 2, BLOCK); stride > 0; stride /= 2) {
            __syncthreads();
            order_pair(keys, t, stride, offset, run);
        }
    }
    __syncthreads();
    out[offset + t] = keys[t];
    out[offset + t + BLOCK] = keys[t + BLOCK];
}

extern "C" __global__ void histogram(int n, const unsigned char *bytes, unsigned *bins) {
    __shared__ unsigned counts[BLOCK];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&counts[bytes[i]], 1);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], counts[threadIdx.x]);
}

// Each block sums twice as many values as it has threads.
extern "C" __global__ void reduce(int n, const float *in, float *out) {
    __shared__ float sums[BLOCK];
    int t = threadIdx.x, i = blockIdx.x * 2 * BLOCK + t;
    sums[t] = (i < n ? in[i] : 0.0f) + (i + BLOCK < n ? in[i + BLOCK] : 0.0f);
    __syncthreads();
    for (int reach = blockDim.x / 2; reach > 0; reach /= 2) {
        if (t < reach) sums[t] += sums[t + reach];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = sums[0];
}

extern "C" __global__ void scan(const float *in, float *out) {
    __shared__ float sums[BLOCK];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    sums[t] = in[i];
    __syncthreads();
    for (unsigned step = 1; step < BLOCK; step *= 2) {
        float left = t >= step ? sums[t - step] : 0.0f;
        __syncthreads();
        sums[t] += left;
        __syncthreads();
    }
    out[i] = sums[t];
}

// As in bvh.rs. A leaf has `count` triangles from `first`; any other node has none, and its children are there.
struct Node {
    float3 low;
    int first;
    float3 high;
    int count;
};

static __device__ float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
static __device__ float3 operator*(float3 a, float3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
static __device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static __device__ float3 cross(float3 a, float3 b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// The distance to the nearest triangle along each pixel's ray, or 10.
extern "C" __global__ void trace(const Node *nodes, const float3 *corners, float *depths, int side) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    float3 origin = {0.5f, 0.5f, -1.0f}, direction = {(x + 0.5f) / side - 0.5f, (y + 0.5f) / side - 0.5f, 1.5f};
    float3 inverse = {1.0f / direction.x, 1.0f / direction.y, 1.0f / direction.z};
    float nearest = 10.0f;
    int stack[32], size = 0;
    stack[size++] = 0;
    while (size > 0) {
        Node node = nodes[stack[--size]];
        float3 a = (node.low - origin) * inverse, b = (node.high - origin) * inverse;
        float enter = fmaxf(fmaxf(fminf(a.x, b.x), fminf(a.y, b.y)), fminf(a.z, b.z));
        float leave = fminf(fminf(fmaxf(a.x, b.x), fmaxf(a.y, b.y)), fmaxf(a.z, b.z));
        if (enter > leave || enter > nearest || leave < 0) continue;
        if (node.count == 0) {
            stack[size++] = node.first + 1;
            stack[size++] = node.first;
        }
        for (int i = node.first; i < node.first + node.count; i++) {
            float3 corner = corners[3 * i], ab = corners[3 * i + 1] - corner, ac = corners[3 * i + 2] - corner;
            float3 from = origin - corner, p = cross(direction, ac), q = cross(from, ab);
            float scale = 1.0f / dot(ab, p);
            float u = dot(from, p) * scale, v = dot(direction, q) * scale, t = dot(ac, q) * scale;
            if (u >= 0 && v >= 0 && u + v <= 1 && t > 0 && t < nearest) nearest = t;
        }
    }
    depths[y * side + x] = nearest;
}

// The last two have no twin: PoCL has no shuffles, and its filter rounds differently.

// Sums each row with one warp.
extern "C" __global__ void row_sums(int rows, int columns, const float *in, float *out) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize, lane = threadIdx.x % warpSize;
    if (row >= rows) return;
    float sum = 0;
    for (int column = lane; column < columns; column += warpSize) sum += in[row * columns + column];
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (lane == 0) out[row] = sum;
}

// Blurs towards the centre, with `taps` bilinear fetches for each pixel.
extern "C" __global__ void zoom_blur(cudaTextureObject_t image, float4 *out, int side, int taps) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    float u = (x + 0.5f) / side - 0.5f, v = (y + 0.5f) / side - 0.5f;
    float4 sum = {0, 0, 0, 0};
    for (int tap = 0; tap < taps; tap++) {
        float zoom = 1.0f - 0.003f * tap;
        float4 texel = tex2D<float4>(image, 0.5f + u * zoom, 0.5f + v * zoom);
        sum = {sum.x + texel.x, sum.y + texel.y, sum.z + texel.z, sum.w + texel.w};
    }
    out[y * side + x] = sum;
}
