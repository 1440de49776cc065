//! Numbers for the views and the samplers that have handles. It is pure.

use std::collections::VecDeque;

/// A slot is used again only after this many others have been freed, so that a stale handle is most likely a fault.
const RESTING_SLOTS: usize = 1024;

/// Slot 0 is never given out.
pub struct Slots<T> {
    items: Vec<Option<T>>,
    /// The longest free comes first.
    free: VecDeque<u32>,
    limit: u32,
}

impl<T> Slots<T> {
    /// Every slot is below `limit`.
    pub fn new(limit: u32) -> Self {
        Self { items: vec![None], free: VecDeque::new(), limit }
    }

    /// Every slot that was ever given out is below this.
    pub fn end(&self) -> u32 {
        self.items.len() as u32
    }

    /// `make` takes the slot. `None` if all are taken.
    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> Option<(u32, &T)> {
        let slot = if self.free.len() > RESTING_SLOTS || self.end() == self.limit {
            self.free.pop_front()?
        } else {
            self.items.push(None);
            self.end() - 1
        };
        Some((slot, self.items[slot as usize].insert(make(slot))))
    }

    pub fn remove(&mut self, slot: u32) -> Option<T> {
        self.items[slot as usize].take().inspect(|_| self.free.push_back(slot))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.items).filter_map(|(slot, item)| Some((slot, item.as_ref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_slot_rests_and_the_range_stays_small() {
        let mut slots = Slots::new(1 << 20);
        let mut take_and_free = || {
            let slot = slots.insert(|_| ()).unwrap().0;
            slots.remove(slot);
            slot
        };
        let given: Vec<_> = (0..100_000).map(|_| take_and_free()).collect();
        assert!(!given[1..=RESTING_SLOTS].contains(&given[0]) && !given.contains(&0));
        assert_eq!(slots.end() as usize, RESTING_SLOTS + 2);
    }

    #[test]
    fn the_last_slots_do_not_rest() {
        let mut slots = Slots::new(3);
        assert_eq!([(); 3].map(|()| slots.insert(|_| ()).map(|(slot, _)| slot)), [Some(1), Some(2), None]);
        slots.remove(1);
        assert_eq!(slots.insert(|slot| assert_eq!(slot, 1)).map(|(slot, _)| slot), Some(1));
    }
}
