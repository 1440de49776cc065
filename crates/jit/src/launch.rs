//! What a caller gives for one run of a kernel.

use cuvee_ptx::KernelInfo;

use crate::{GridWorkspace, MAX_BLOCK_THREADS, MAX_SHARED_BYTES, MemoryMap};

/// One run of a kernel.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// At least [`parameter_bytes`](KernelInfo::parameter_bytes) long.
    pub arguments: &'a [u8],
    pub memory: &'a MemoryMap,
    /// It makes the launch cooperative: all of its blocks can be under way at once.
    pub workspace: Option<&'a GridWorkspace>,
    /// Takes the text of each `printf`, whole, on any thread.
    pub print: &'a (dyn Fn(&[u8]) + Sync),
}

impl Launch<'_> {
    /// The number of blocks, or why the launch does not fit the kernel.
    pub(crate) fn count_blocks(&self, info: &KernelInfo) -> Result<u64, String> {
        let product = |extents: [u32; 3]| extents.into_iter().map(u128::from).product::<u128>();
        let threads = product(self.block);
        if !(1..=MAX_BLOCK_THREADS.into()).contains(&threads) {
            return Err(format!("a block has {threads} threads, but must have 1 to {MAX_BLOCK_THREADS}"));
        }
        let shared = info.shared_bytes + u64::from(self.dynamic_shared_bytes);
        if shared > MAX_SHARED_BYTES.into() {
            return Err(format!("a block has {shared} bytes of shared memory, but the most is {MAX_SHARED_BYTES}"));
        }
        if self.arguments.len() < info.parameter_bytes as usize {
            return Err(format!(
                "{} bytes of arguments were passed, but it takes {}",
                self.arguments.len(),
                info.parameter_bytes
            ));
        }
        let blocks = i64::try_from(product(self.grid)).map_err(|_| "the grid has 2^63 blocks or more".to_owned())?;
        Ok(blocks as u64)
    }
}
