//! The slow half of a load or a store: finding the range that an address lies in, and moving one lane's data.

use std::ptr::with_exposed_provenance_mut;

use cuvee_ptx::Space;
use cuvee_ssa::Width;

use super::caller::Caller;
use crate::arena::{CacheEntry, FIRST_RESULT_ROW};
use crate::fault::Failure;
use crate::lanes::bits;
use crate::memory::Held;

/// A place in the code that checks accesses of one size.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub space: Space,
    /// A power of two, up to 32.
    pub bytes: u32,
    /// The entry of [`Arena::cache`](crate::arena::Arena::cache) that it uses, for a global or generic address.
    pub cache_entry: usize,
}

/// Accesses whose quick check has failed. They take the addresses, and then the values of a store.
pub struct Accesses {
    pub site: Site,
    pub members: Vec<Member>,
    /// With this, only lane 0's address is given, and each lane's is so many bytes after the last.
    pub stride: Option<i64>,
    /// Otherwise they are only checked.
    pub moves_data: bool,
    pub is_checked: bool,
}

#[derive(Clone, Copy)]
pub struct Member {
    /// Added to each lane's address.
    pub offset: i64,
    pub line: u32,
    pub is_write: bool,
    pub element_bytes: u32,
}

impl Caller<'_, '_> {
    /// The host address and the size of a state space that is a window.
    pub(super) fn window(&self, space: Space) -> Option<(u64, u64)> {
        let (arena, program) = (&*self.arena, self.host.run.program);
        Some(match space {
            Space::Shared => (arena.shared.0.as_ptr() as u64, arena.shared_bytes.into()),
            Space::Param => (arena.arguments.0.as_ptr() as u64, self.host.run.kernel.info().parameter_bytes.into()),
            Space::Const => program.constants,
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

    /// Whether an access is valid. Its range goes into the site's cache entry, which keeps the range alive.
    fn is_valid(&mut self, site: Site, address: u64) -> bool {
        let bytes = u64::from(site.bytes);
        let fits =
            |start: u64, size: u64| address & (bytes - 1) == 0 && address.wrapping_sub(start) < size & !(bytes - 1);
        match (self.window(site.space), self.arena.cache[site.cache_entry]) {
            (Some((_, size)), _) => fits(0, size),
            (None, CacheEntry { start, count }) if fits(start, count * bytes) => true,
            (None, _) => {
                let held = self.locate(address, site.space);
                let held =
                    held.filter(|held| address.is_multiple_of(bytes) && bytes <= held.start + held.size - address);
                held.map(|held| self.remember(site, held)).is_some()
            }
        }
    }

    fn remember(&mut self, site: Site, held: Held) {
        let (start, entry) = (held.start.next_multiple_of(site.bytes.into()), &mut self.arena.cache[site.cache_entry]);
        self.host.holds.keep(site.cache_entry, entry.count == 0, held.owner);
        *entry = CacheEntry { start, count: (held.start + held.size - start) / u64::from(site.bytes) };
    }

    pub(super) fn access(&mut self, accesses: &Accesses, lanes: u32) -> Result<(), Failure> {
        let (site, addresses, first_thread) = (accesses.site, self.arena.rows[0], self.thread);
        let (width, mut result_row) = (Width::of_address(site.space), FIRST_RESULT_ROW);
        for member in &accesses.members {
            for lane in bits(lanes) {
                let linear = |stride: i64| addresses.get(width, 0).wrapping_add_signed(stride * lane as i64);
                let address = accesses.stride.map_or_else(|| addresses.get(width, lane), linear);
                let address = address.wrapping_add_signed(member.offset) & width.ones();
                (self.thread, self.line) = (first_thread + lane, member.line);
                if !self.is_valid(site, address) && accesses.is_checked {
                    return Err(self.explain_access(site, address, member.is_write));
                }
                if accesses.moves_data {
                    // SAFETY: data moves only outside the windows, where an address is the host's. It lies in a range
                    // that the holds keep alive or, without checks, the caller of `without_checks` vouches for it.
                    unsafe {
                        self.move_data((site, member), address, lane, if member.is_write { 1 } else { result_row })
                    };
                }
            }
            result_row += (site.bytes / member.element_bytes) as usize;
        }
        Ok(())
    }

    /// Copies between memory and one lane of the rows from `first_row` on.
    ///
    /// # Safety
    /// The site's bytes at `address` are valid for the member's access.
    unsafe fn move_data(&mut self, (site, member): (Site, &Member), address: u64, lane: usize, first_row: usize) {
        let (memory, count) = (with_exposed_provenance_mut::<u8>(address as usize), site.bytes as usize);
        let (mut words, rows) = ([0u32; 8], &mut self.arena.rows[first_row..]);
        // A 64-bit element takes two words of its row.
        let each = member.element_bytes.div_ceil(4) as usize;
        let places = (0..count.div_ceil(4)).map(|word| (word, word / each, lane * each + word % each));
        if member.is_write {
            places.for_each(|(word, row, at)| words[word] = rows[row].0[at].to_le());
            // SAFETY: the memory is valid by this function's contract, and no access is larger than `words`.
            unsafe { memory.copy_from_nonoverlapping(words.as_ptr().cast(), count) };
        } else {
            // SAFETY: the memory is readable by this function's contract, and `words` holds the largest access.
            unsafe { memory.copy_to_nonoverlapping(words.as_mut_ptr().cast(), count) };
            places.for_each(|(word, row, at)| rows[row].0[at] = u32::from_le(words[word]));
        }
    }
}
