//! The state commands so far, less those that later ones have overwritten, to replay into a new piece.
//!
//! The log never holds much more than one command for each slot of state, however many were recorded. So adding a
//! command takes constant time on average, and so does a replay.

use ash::vk;
use cuvee_ffi::commands::{Command, Commands};
use rustc_hash::FxHashMap;

use super::call::{Call, KeptCall};
use crate::chain::Copier;

/// A log this short is not worth pruning until it is replayed.
const SHORT_LOG: usize = 64;
/// More slots than any state has. A range that ends past it is invalid, and its command is simply kept.
const MOST_SLOTS: usize = 1 << 16;

/// Some of the state that a command sets: a range of slots in one table, for each bit of a mask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    table: Table,
    first: u32,
    count: u32,
    mask: u32,
}

/// Such as the descriptor sets of the compute bind point, or the bytes of push constants.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Table {
    selectors: [u32; 3],
    command: Command,
    flags: u16,
}

impl Key {
    /// State of one slot. Commands that differ in a selector never overwrite each other.
    #[inline]
    pub fn new(command: Command, selectors: [u32; 3]) -> Self {
        Self { table: Table { selectors, command, flags: 0 }, first: 0, count: 1, mask: 1 }
    }

    /// Tells apart calls that do and do not pass an optional argument.
    #[inline]
    pub fn with(self, flag: bool) -> Self {
        Self { table: Table { flags: self.table.flags << 1 | u16::from(flag), ..self.table }, ..self }
    }

    /// A call with no slots may still have an effect, such as unbinding a descriptor heap, so it gets one of its own.
    #[inline]
    pub fn slots(self, first: u32, count: u32) -> Self {
        Self { first, count: count.max(1), ..self.with(count == 0) }
    }

    /// For state that each shader stage, or each face, has separately.
    #[inline]
    pub fn masked(self, mask: u32) -> Self {
        Self { mask, ..self }
    }

    #[inline]
    pub(super) fn command(&self) -> Command {
        self.table.command
    }

    #[inline]
    pub(super) fn selectors(&self) -> [u32; 3] {
        self.table.selectors
    }

    #[inline]
    pub(super) fn mask(&self) -> u32 {
        self.mask
    }

    #[inline]
    fn hint(&self) -> usize {
        let [a, b, c] = self.table.selectors.map(u64::from);
        let range = u64::from(self.first) << 20 ^ u64::from(self.count) << 28 ^ u64::from(self.mask) << 36;
        let mixed = self.table.command as u64 ^ a << 12 ^ b << 44 ^ c << 50 ^ range;
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57) as usize
    }
}

pub struct StateLog {
    /// Those from `used` on are spare, and keep their memory.
    entries: Vec<Entry>,
    used: usize,
    /// The length at which the log is next pruned.
    limit: usize,
    /// For each hash of a key, the entry that last had it. Most commands repeat a key, and take that entry's place.
    hints: [u32; 128],
    clock: u64,
    /// While pruning: for each slot, the bits that later commands have set.
    overwritten: FxHashMap<Table, Vec<u32>>,
}

#[derive(Default)]
struct Entry {
    keys: Vec<Key>,
    time: u64,
    call: KeptCall,
}

impl Default for StateLog {
    fn default() -> Self {
        let (entries, overwritten) = Default::default();
        Self { entries, used: 0, limit: SHORT_LOG, hints: [0; 128], clock: 0, overwritten }
    }
}

impl StateLog {
    /// Gives the tag of a chained struct that could not be copied, if there was one.
    #[inline]
    pub fn add<F: Call + 'static>(
        &mut self,
        keys: impl Iterator<Item = Key> + Clone,
        keep: impl FnOnce(&Copier) -> F,
    ) -> Option<vk::StructureType> {
        let hint = keys.clone().next()?.hint();
        let mut index = self.hints[hint] as usize;
        if !self.entries[..self.used].get(index).is_some_and(|entry| entry.keys.iter().copied().eq(keys.clone())) {
            index = self.append();
            self.hints[hint] = index as u32;
            self.entries[index].keys.extend(keys);
        }
        self.clock += 1;
        let entry = &mut self.entries[index];
        entry.time = self.clock;
        entry.call.set(keep)
    }

    #[inline(never)]
    fn append(&mut self) -> usize {
        if self.used >= self.limit {
            self.prune();
        }
        if self.used == self.entries.len() {
            self.entries.push(Entry::default());
        }
        self.entries[self.used].keys.clear();
        self.used += 1;
        self.used - 1
    }

    /// Drops each command whose slots have all been set again, and puts the rest in order, the latest first.
    fn prune(&mut self) {
        self.entries[..self.used].sort_unstable_by_key(|entry| std::cmp::Reverse(entry.time));
        let mut kept = 0;
        for index in 0..self.used {
            let mut is_live = false;
            for key in &self.entries[index].keys {
                is_live |= overwrite(self.overwritten.entry(key.table).or_default(), key);
            }
            if is_live {
                self.entries.swap(kept, index);
                self.hints[self.entries[kept].keys[0].hint()] = kept as u32;
                kept += 1;
            }
        }
        self.overwritten.clear();
        (self.used, self.limit) = (kept, SHORT_LOG.max(2 * kept));
    }

    /// Drops what this command has set.
    pub fn forget(&mut self, command: Command) {
        for entry in &mut self.entries[..self.used] {
            entry.keys.retain(|key| key.table.command != command);
        }
    }

    /// Records the commands again, in the order in which the program last gave them.
    pub fn replay(&mut self, commands: &Commands, piece: vk::CommandBuffer) {
        self.prune();
        self.entries[..self.used].iter().rev().for_each(|entry| entry.call.replay(commands, piece));
    }

    pub fn clear(&mut self) {
        (self.used, self.limit) = (0, SHORT_LOG);
    }
}

/// Marks a key's slots, and says whether any of them was not marked yet.
fn overwrite(marks: &mut Vec<u32>, &Key { first, count, mask, .. }: &Key) -> bool {
    let (first, end) = (first as usize, first as usize + count as usize);
    if end > MOST_SLOTS {
        return true;
    }
    marks.resize(marks.len().max(end), 0);
    marks[first..end].iter_mut().fold(0, |new, mark| new | (mask & !std::mem::replace(mark, *mark | mask))) != 0
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, iter};

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// The first slot, the number of slots, the mask, and the value.
    type Push = (u32, u32, u32, usize);

    thread_local!(static REPLAYED: RefCell<Vec<Push>> = const { RefCell::new(Vec::new()) });

    fn apply(pushes: &[Push]) -> [[Option<usize>; 40]; 2] {
        let mut stages = [[None; 40]; 2];
        for &(first, count, mask, value) in pushes {
            for (_, slots) in stages.iter_mut().enumerate().filter(|(stage, _)| mask >> stage & 1 == 1) {
                slots[first as usize..][..count as usize].fill(Some(value));
            }
        }
        stages
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_replay_leaves_the_same_state_with_no_call_to_spare(ranges in vec((0..30u32, 1..8u32, 1..4u32), 0..400)) {
            let pushes: Vec<_> = ranges.iter().enumerate().map(|(value, &(a, b, mask))| (a, b, mask, value)).collect();
            let mut log = StateLog::default();
            for &push in &pushes {
                let key = Key::new(Command::PushConstants, [0; 3]).slots(push.0, push.1).masked(push.2);
                log.add(iter::once(key), |_| {
                    move |_: &Commands, _| {
                        REPLAYED.with_borrow_mut(|replayed| replayed.push(push));
                        Some(())
                    }
                });
                prop_assert!(log.used <= 2 * 2 * 40);
            }
            // SAFETY: no function is given, so none can have the wrong type.
            log.replay(&unsafe { Commands::load(|_| None) }, vk::CommandBuffer::null());
            let (replayed, state) = (REPLAYED.take(), apply(&pushes));
            prop_assert_eq!(apply(&replayed), state);
            prop_assert!(replayed.iter().all(|push| state.as_flattened().contains(&Some(push.3))));
        }
    }
}
