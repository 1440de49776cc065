//! Device memory of the layer's own.

use super::{Stream, table::output};
use crate::error::Result;

pub struct Allocation {
    /// For copies, which thus wait for no kernel.
    pub stream: Stream,
    pub address: u64,
    size: usize,
}

impl Allocation {
    pub fn zeroed(stream: Stream, size: usize) -> Result<Self> {
        let context = stream.context.clone();
        let api = context.enter()?;
        // SAFETY: a context is current.
        let address = output(|address| unsafe { api.cuMemAlloc_v2(address, size) })?;
        let allocation = Self { stream, address, size };
        // SAFETY: the range is the allocation's, and the stream is live.
        unsafe { api.cuMemsetD8Async(address, 0, size, allocation.stream.raw.0) }?;
        allocation.stream.synchronize()?;
        Ok(allocation)
    }

    /// Kernels that are launched after this see the bytes.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        assert!(offset + bytes.len() <= self.size);
        // SAFETY: the range is inside the allocation.
        unsafe { self.stream.write(self.address + offset as u64, bytes) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's start, and the driver waits for the kernels that may read it.
        self.stream.context.release(|api| unsafe { api.cuMemFree_v2(self.address) });
    }
}
