//! Makes NVIDIA's textures and surfaces behave as Vulkan's do.
//!
//! CUDA's objects cannot reorder channels or supply an alpha of 1, and a 1D texture serves either fetches or samples.
//! So PTX is rewritten to make up for that, as a table says for each handle. Machine code cannot be, and `conflicts` refuses
//! or warns where it might misread a handle.

mod conflicts;
mod load;

use std::sync::Arc;

pub use conflicts::{Fixup, Presence};
use cuvee_ptx::remap::{Entry, HANDLES, Kind, TABLE, TABLE_BYTES};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::conflicts::Conflicts;
use super::api::{self, Allocation, Context, Stream};
use crate::{
    error::{Error, Result},
    messenger::Messengers,
};

pub struct Remaps {
    /// Made when it is first needed.
    table: Mutex<Option<Table>>,
    pub conflicts: Conflicts,
}

struct Table {
    memory: Allocation,
    /// By offset. CUDA gives out the same few handles again and again, so most writes would change nothing.
    written: FxHashMap<u32, u16>,
}

impl Remaps {
    pub fn new(messengers: Arc<Messengers>) -> Self {
        Self { table: Mutex::default(), conflicts: Conflicts::new(messengers) }
    }

    /// Says what rewritten kernels do with a new handle. It replaces what an earlier handle of that number left.
    pub fn set(&self, context: &Arc<Context>, kind: Kind, handle: u32, entry: Entry) -> Result<()> {
        if handle >= HANDLES {
            return Err(Error::refused(format!("CUDA gave the handle {handle:#x}, which is not below {HANDLES:#x}")));
        }
        let (offset, bits) = (kind.offset(handle), entry.bits());
        self.with_table(context, |table| {
            if table.written.get(&offset).copied().unwrap_or(0) != bits {
                // If the write fails, what the table holds is not known. No entry has these bits.
                table.written.insert(offset, u16::MAX);
                table.memory.write(offset as usize, &bits.to_le_bytes())?;
                table.written.insert(offset, bits);
            }
            Ok(())
        })
    }

    /// The device's modules must be gone.
    pub fn clear(&self) {
        self.table.lock().take();
    }

    fn attach(&self, context: &Arc<Context>, module: &mut api::Module) -> Result<()> {
        self.with_table(context, |Table { memory, .. }| module.set_variable(TABLE, memory.address, &memory.stream))
    }

    fn with_table(&self, context: &Arc<Context>, work: impl FnOnce(&mut Table) -> Result<()>) -> Result<()> {
        let mut table = self.table.lock();
        work(match &mut *table {
            Some(table) => table,
            empty => {
                let memory = Allocation::zeroed(Stream::new(context)?, TABLE_BYTES)?;
                empty.insert(Table { memory, written: FxHashMap::default() })
            }
        })
    }
}
