//! The slow half of a load or a store: finding the range that an address lies in, and moving one lane's data.

use std::ptr::with_exposed_provenance_mut;

use cuvee_ptx::Space;
use cuvee_ssa::Width;

use super::services::{Caller, Failure};
use super::{CacheEntry, Cause, FIRST_RESULT_ROW};
use crate::memory::Held;

/// A load or a store in the code.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub space: Space,
    /// A power of two, up to 32.
    pub bytes: u32,
    pub is_write: bool,
    /// The entry of [`Arena::cache`](super::Arena::cache) that it uses, for a global or generic address.
    pub cache_entry: usize,
}

/// A group's load or store. It takes the addresses, and then the values of a store.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub site: Site,
    /// Added to each address.
    pub offset: i64,
    /// With this, only lane 0's address is given, and each lane's is so many bytes after the last.
    pub stride: Option<i64>,
    pub element_bytes: u32,
    pub is_checked: bool,
}

impl Caller<'_, '_> {
    /// The host address and the size of a state space that is a window.
    pub(super) fn window(&self, space: Space) -> Option<(u64, u64)> {
        let (arena, program) = (&*self.arena, self.host.run.program);
        Some(match space {
            Space::Shared => (arena.shared.0.as_ptr() as u64, arena.shared_bytes.into()),
            Space::Param => (arena.arguments.0.as_ptr() as u64, self.host.run.kernel.info().parameter_bytes.into()),
            Space::Const => self.host.run.kernel.constants(),
            Space::Local => {
                let start =
                    arena.stacks + u64::from(self.thread as u32 & program.stack_mask) * u64::from(program.stack_stride);
                (start, if program.stack_bytes == 0 { 0 } else { arena.stack_top[self.thread].into() })
            }
            _ => return None,
        })
    }

    /// The stretch of valid memory that a global or generic address lies in.
    pub(super) fn locate(&self, address: u64, space: Space) -> Option<Held> {
        let windows = [Space::Local, Space::Shared, Space::Param].into_iter().filter(|_| space == Space::Generic);
        let window = windows.filter_map(|it| self.window(it)).find(|&(start, size)| address.wrapping_sub(start) < size);
        window
            .map(|(start, size)| Held { start, size, owner: None })
            .or_else(|| self.host.run.launch.memory.hold(address))
    }

    /// The host address of an access. Its range goes into the site's cache entry, which keeps the range alive.
    pub(super) fn locate_access(&mut self, site: Site, address: u64, is_checked: bool) -> Result<u64, Failure> {
        let bytes = u64::from(site.bytes);
        let fits =
            |start: u64, size: u64| address.is_multiple_of(bytes) && address.wrapping_sub(start) / bytes < size / bytes;
        let (host_address, is_valid) = match (self.window(site.space), self.arena.cache[site.cache_entry]) {
            (Some((start, size)), _) => (start + address, fits(0, size)),
            (None, CacheEntry { start, count }) if fits(start, count * bytes) => (address, true),
            (None, _) => {
                let held = self.locate(address, site.space);
                let held =
                    held.filter(|held| address.is_multiple_of(bytes) && bytes <= held.start + held.size - address);
                (address, held.map(|held| self.remember(site, held)).is_some())
            }
        };
        if is_valid || !is_checked { Ok(host_address) } else { Err(self.explain(Cause::Access(site), address)) }
    }

    fn remember(&mut self, site: Site, held: Held) {
        let (start, entry) = (held.start.next_multiple_of(site.bytes.into()), &mut self.arena.cache[site.cache_entry]);
        self.host.holds.keep(site.cache_entry, entry.count == 0, held.owner);
        *entry = CacheEntry { start, count: (held.start + held.size - start) / u64::from(site.bytes) };
    }

    pub(super) fn transfer(&mut self, transfer: &Transfer, lane: usize) -> Result<(), Failure> {
        let (&Transfer { site, element_bytes, .. }, row) = (transfer, &self.arena.rows[0]);
        let width = Width::of_address(site.space);
        let given = transfer
            .stride
            .map_or_else(|| row.get(width, lane), |it| row.get(width, 0).wrapping_add_signed(it * lane as i64));
        let address =
            self.locate_access(site, given.wrapping_add_signed(transfer.offset) & width.ones(), transfer.is_checked)?;
        let (memory, mut buffer) = (with_exposed_provenance_mut::<u8>(address as usize), [0u8; 32]);
        let (count, step) = (site.bytes as usize, element_bytes as usize);
        let (width, offsets) = (if step == 8 { Width::B64 } else { Width::B32 }, (0..count).step_by(step));
        if site.is_write {
            for (offset, row) in offsets.zip(&self.arena.rows[1..]) {
                let bytes = row.get(width, lane).to_le_bytes();
                buffer[offset..].iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
            }
            // SAFETY: the bytes lie in a window or in a range that the cache keeps alive. Without checks, the caller of
            // `Options::without_checks` has promised that they are valid.
            unsafe { memory.copy_from_nonoverlapping(buffer.as_ptr(), count) };
            return Ok(());
        }
        // SAFETY: as for the write above.
        unsafe { memory.copy_to_nonoverlapping(buffer.as_mut_ptr(), count) };
        for (offset, row) in offsets.zip(&mut self.arena.rows[FIRST_RESULT_ROW..]) {
            let bits = buffer[offset..offset + step].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            row.set(width, lane, bits);
        }
        Ok(())
    }
}
