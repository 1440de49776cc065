// Kernels that only read a cluster's special register, beside plain ones whose machine code looks much the same.
// regenerate: clusters.ptx -arch=compute_90
// regenerate: clusters.fatbin -gencode=arch=compute_90,code=[sm_90,sm_100,sm_120] -Xfatbin=-compress-all --compress-mode=size
#define READ(kernel, special)                                \
    extern "C" __global__ void kernel(unsigned *out) {       \
        asm volatile("mov.u32 %0, %%" special ";" : "=r"(*out)); \
    }

READ(cluster_rank, "cluster_ctarank")
READ(cluster_size, "cluster_nctarank")
READ(cluster_x, "clusterid.x")
READ(cluster_y, "clusterid.y")
READ(cluster_z, "clusterid.z")
READ(cluster_count_x, "nclusterid.x")
READ(cluster_count_y, "nclusterid.y")
READ(cluster_count_z, "nclusterid.z")
READ(cluster_block_x, "cluster_ctaid.x")
READ(cluster_block_y, "cluster_ctaid.y")
READ(cluster_block_z, "cluster_ctaid.z")
READ(cluster_width, "cluster_nctaid.x")
READ(cluster_height, "cluster_nctaid.y")
READ(cluster_depth, "cluster_nctaid.z")

extern "C" __global__ void cluster_is_explicit(unsigned *out) {
    asm volatile("{ .reg .pred p; mov.pred p, %%is_explicit_cluster; selp.u32 %0, 1, 0, p; }" : "=r"(*out));
}

// The driver keeps these next to a cluster's constants.
READ(plain_shared_size, "dynamic_smem_size")
READ(plain_block_depth, "ntid.z")
READ(plain_grid_width, "nctaid.x")
READ(plain_processors, "nsmid")

// The address of shared memory holds the block's rank in its cluster.
extern __shared__ unsigned words[];

extern "C" __global__ void plain_shared_words(unsigned *out) {
    words[threadIdx.x] = *out;
    __syncthreads();
    *out = words[1];
}

extern "C" __global__ void plain_shared_address(unsigned **out) {
    *out = words;
}
