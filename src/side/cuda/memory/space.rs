//! Hands out addresses that CUDA has reserved. All devices share one allocator, as they share CUDA's address space.

use std::{
    ops::Range,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use range_alloc::RangeAllocator;

use crate::{
    error::Result,
    side::cuda::api::{Library, Reservation},
};

/// The unit in which CUDA maps imported memory.
pub const GRANULE: u64 = 2 << 20;
/// Where NVIDIA's Vulkan driver puts capture addresses by itself, so that every unit of the GPU can reach them.
const FIRST_ADDRESS: u64 = 0xe0_0000_0000;
const REGION_BYTES: u64 = 16 << 30;

static SPACE: Mutex<Option<Weak<Space>>> = Mutex::new(None);

pub struct Space {
    library: Arc<Library>,
    regions: Mutex<Vec<Region>>,
}

struct Region {
    reservation: Reservation,
    free: RangeAllocator<u64>,
}

/// A range that is given back on drop.
pub struct Lease {
    space: Arc<Space>,
    region: usize,
    range: Range<u64>,
}

impl Space {
    pub fn of(library: &Arc<Library>) -> Arc<Self> {
        let mut shared = SPACE.lock();
        let existing = shared.as_ref().and_then(Weak::upgrade).filter(|space| Arc::ptr_eq(&space.library, library));
        existing.unwrap_or_else(|| {
            let space = Arc::new(Self { library: library.clone(), regions: Mutex::default() });
            *shared = Some(Arc::downgrade(&space));
            space
        })
    }

    /// `size` must be a multiple of [`GRANULE`].
    pub fn lease(self: &Arc<Self>, size: u64) -> Result<Lease> {
        let mut regions = self.regions.lock();
        loop {
            for (index, region) in regions.iter_mut().enumerate() {
                if let Ok(range) = region.free.allocate_range(size) {
                    return Ok(Lease { space: self.clone(), region: index, range });
                }
            }
            let hint = FIRST_ADDRESS + regions.iter().map(|region| region.reservation.size).sum::<u64>();
            let reservation = Reservation::new(&self.library, hint, size.max(REGION_BYTES), GRANULE)?;
            tracing::debug!("reserved {:#x} bytes of addresses at {:#x}", reservation.size, reservation.address);
            let free = RangeAllocator::new(reservation.address..reservation.address + reservation.size);
            regions.push(Region { reservation, free });
        }
    }
}

impl Lease {
    pub fn address(&self) -> u64 {
        self.range.start
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.space.regions.lock()[self.region].free.free_range(self.range.clone());
    }
}
