//! Which signals that are still to come from the host each queue and semaphore depends on. It is pure.
//!
//! Such a signal comes from the program, which may wait before it signals, or from a relay.

use std::collections::BTreeMap;

use ash::vk;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Operation;

/// A timeline keeps this many signals before it asks which of them have happened.
const KEPT_SIGNALS: usize = 32;

/// Reads a timeline's current value.
pub trait Counter: Fn(vk::Semaphore) -> u64 + Copy {}

impl<F: Fn(vk::Semaphore) -> u64 + Copy> Counter for F {}

/// Timeline values that must be reached first: the highest for each semaphore.
#[derive(Clone, Default)]
struct PendingSignals(Vec<Operation>);

impl PendingSignals {
    fn add(&mut self, (semaphore, value): Operation) {
        match self.0.iter_mut().find(|(other, _)| *other == semaphore) {
            Some((_, highest)) => *highest = value.max(*highest),
            None => self.0.push((semaphore, value)),
        }
    }
}

/// What is either signalled or not. Vulkan lets nothing wait for one, or export it, ahead of a host signal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binary {
    Semaphore(vk::Semaphore),
    Fence(vk::Fence),
}

enum Timeline {
    /// The program's, with what each submitted signal depends on.
    Program(BTreeMap<u64, PendingSignals>),
    /// One that a relay signals.
    Relay,
}

#[derive(Default)]
pub struct SignalOrder {
    /// What the work submitted so far depends on.
    queues: FxHashMap<vk::Queue, PendingSignals>,
    timelines: FxHashMap<vk::Semaphore, Timeline>,
    /// Those whose submitted signal depends on something.
    binaries: FxHashMap<Binary, PendingSignals>,
}

impl SignalOrder {
    pub fn add_timeline(&mut self, semaphore: vk::Semaphore) {
        self.timelines.insert(semaphore, Timeline::Program(BTreeMap::new()));
    }

    pub fn remove(&mut self, semaphore: vk::Semaphore) {
        self.binaries.remove(&Binary::Semaphore(semaphore));
        self.timelines.remove(&semaphore);
        // Whatever used the semaphore has finished, and its handle may come again.
        let signals = self.timelines.values_mut().flat_map(|timeline| match timeline {
            Timeline::Program(signals) => Some(signals.values_mut()),
            Timeline::Relay => None,
        });
        for pending in self.queues.values_mut().chain(self.binaries.values_mut()).chain(signals.flatten()) {
            pending.0.retain(|&(other, _)| other != semaphore);
        }
    }

    /// Notes that a queue waits for a relay.
    pub fn relay(&mut self, queue: vk::Queue, wait: Operation) {
        self.timelines.insert(wait.0, Timeline::Relay);
        self.queues.entry(queue).or_default().add(wait);
    }

    /// Notes a wait of the program's, and gives the relays that must have signalled before it may be submitted.
    ///
    /// A wait on a binary semaphore must not depend on a host signal that is still to come
    /// (VUID-vkQueueSubmit-pWaitSemaphores-03238). Waiting for any further relay could deadlock.
    pub fn wait(
        &mut self,
        queue: vk::Queue,
        wait @ (semaphore, value): Operation,
        counter: impl Counter,
    ) -> Vec<Operation> {
        if !self.timelines.contains_key(&semaphore) {
            return self.take_binary(Binary::Semaphore(semaphore), counter);
        }
        if !self.signal_for(semaphore, value).is_some_and(|(_, pending)| pending.0.is_empty()) {
            self.queues.entry(queue).or_default().add(wait);
        }
        Vec::new()
    }

    /// Consumes a signal, and gives the relays that it still depends on.
    pub fn take_binary(&mut self, binary: Binary, counter: impl Counter) -> Vec<Operation> {
        let mut open = self.binaries.remove(&binary).map_or_else(Vec::new, |pending| self.open(&pending, counter));
        open.retain(|&(semaphore, _)| self.is_relay(semaphore));
        open
    }

    pub fn signal(&mut self, queue: vk::Queue, (semaphore, value): Operation, counter: impl Counter) {
        let Some(Timeline::Program(signals)) = self.timelines.get_mut(&semaphore) else {
            return self.signal_binary(queue, Binary::Semaphore(semaphore), counter);
        };
        let pending = self.queues.entry(queue).or_default();
        if signals.len() >= KEPT_SIGNALS {
            pending.0.retain(|&(semaphore, value)| counter(semaphore) < value);
            *signals = signals.split_off(&counter(semaphore));
        }
        if pending.0.is_empty() {
            // This value will be reached whatever the earlier signals depend on.
            signals.retain(|&earlier, _| earlier > value);
        }
        signals.insert(value, pending.clone());
    }

    pub fn signal_binary(&mut self, queue: vk::Queue, binary: Binary, counter: impl Counter) {
        let pending = self.queues.entry(queue).or_default();
        pending.0.retain(|&(semaphore, value)| counter(semaphore) < value);
        match pending.0.is_empty() {
            true => self.binaries.remove(&binary),
            false => self.binaries.insert(binary, pending.clone()),
        };
    }

    pub fn remove_fence(&mut self, fence: vk::Fence) {
        self.binaries.remove(&Binary::Fence(fence));
    }

    /// Forgets a signal whose submission has failed. The program may now send it from the host instead.
    pub fn retract(&mut self, (semaphore, value): Operation) {
        if let Some(Timeline::Program(signals)) = self.timelines.get_mut(&semaphore) {
            signals.remove(&value);
        }
    }

    /// Whether all that has been submitted to the queue will finish with no more help from the host.
    pub fn is_unblocked(&mut self, queue: vk::Queue, counter: impl Counter) -> bool {
        let is_unblocked = self.queues.get(&queue).is_none_or(|pending| self.open(pending, counter).is_empty());
        if is_unblocked {
            self.queues.entry(queue).or_default().0.clear();
        }
        is_unblocked
    }

    /// The signals that queues are waiting for from the program.
    pub fn awaited_from_program(&self, counter: impl Counter) -> Vec<Operation> {
        let mut awaited = PendingSignals::default();
        let open = self.queues.values().flat_map(|pending| self.open(pending, counter));
        open.filter(|&(semaphore, _)| !self.is_relay(semaphore)).for_each(|wait| awaited.add(wait));
        awaited.0
    }

    /// Follows pending values through submitted signals, to the values that only the host can signal.
    fn open(&self, pending: &PendingSignals, counter: impl Counter) -> Vec<Operation> {
        let (mut open, mut follawaited) = (PendingSignals::default(), FxHashSet::default());
        let mut waits = pending.0.clone();
        while let Some(wait @ (semaphore, value)) = waits.pop() {
            if counter(semaphore) >= value {
                continue;
            }
            match self.signal_for(semaphore, value) {
                Some((value, pending)) if pending.0.is_empty() || follawaited.insert((semaphore, value)) => {
                    waits.extend(&pending.0)
                }
                // A signal that is met twice may be waiting for itself, and so for the host.
                _ => open.add(wait),
            }
        }
        open.0
    }

    /// The first submitted signal that reaches this value.
    fn signal_for(&self, semaphore: vk::Semaphore, value: u64) -> Option<(u64, &PendingSignals)> {
        let Some(Timeline::Program(signals)) = self.timelines.get(&semaphore) else { return None };
        signals.range(value..).next().map(|(&value, pending)| (value, pending))
    }

    fn is_relay(&self, semaphore: vk::Semaphore) -> bool {
        matches!(self.timelines.get(&semaphore), Some(Timeline::Relay))
    }
}

#[cfg(test)]
mod tests {
    use ash::vk::Handle;

    use super::*;

    fn never(_: vk::Semaphore) -> u64 {
        0
    }

    fn setup() -> (SignalOrder, [vk::Queue; 2], [vk::Semaphore; 4]) {
        let mut order = SignalOrder::default();
        let semaphores = [1, 2, 3, 4].map(vk::Semaphore::from_raw);
        order.add_timeline(semaphores[0]);
        (order, [1, 2].map(vk::Queue::from_raw), semaphores)
    }

    #[test]
    fn a_queue_is_blocked_until_its_signal_is_submitted_or_has_happened() {
        let (mut order, [a, b], [timeline, ..]) = setup();
        order.wait(a, (timeline, 5), never);
        assert!(!order.is_unblocked(a, never) && order.is_unblocked(b, never));
        assert_eq!(order.awaited_from_program(never), [(timeline, 5)]);
        order.signal(b, (timeline, 5), never);
        assert!(order.is_unblocked(a, never));

        order.wait(a, (timeline, 6), never);
        assert!(!order.is_unblocked(a, |_| 5) && order.is_unblocked(a, |_| 6));
    }

    #[test]
    fn a_queue_that_signals_what_it_waits_for_is_blocked() {
        let (mut order, [a, _], [timeline, ..]) = setup();
        order.wait(a, (timeline, 5), never);
        order.signal(a, (timeline, 7), never);
        assert!(!order.is_unblocked(a, never));
    }

    #[test]
    fn a_binary_wait_needs_only_the_relays_before_its_signal() {
        let (mut order, [a, b], [_, binary, relay_a, relay_b]) = setup();
        order.relay(a, (relay_a, 1));
        order.relay(b, (relay_b, 1));
        order.signal(a, (binary, 0), never);
        order.relay(a, (relay_a, 2));
        assert_eq!(order.wait(b, (binary, 0), never), [(relay_a, 1)]);
        assert_eq!(order.wait(b, (binary, 0), never), []);
    }

    #[test]
    fn a_binary_wait_follows_a_timeline_that_was_signalled_after_its_wait() {
        let (mut order, [a, b], [timeline, binary, _, relay_b]) = setup();
        order.wait(a, (timeline, 1), never);
        order.signal(a, (binary, 0), never);
        order.relay(b, (relay_b, 3));
        order.signal(b, (timeline, 1), never);
        assert_eq!(order.take_binary(Binary::Semaphore(binary), never), [(relay_b, 3)]);
    }

    #[test]
    fn signals_that_have_happened_are_not_kept() {
        let (mut order, [a, _], [timeline, _, relay, _]) = setup();
        for value in 1..10_000 {
            order.relay(a, (relay, value));
            order.signal(a, (timeline, value), |_| value - 1);
        }
        assert!(matches!(&order.timelines[&timeline], Timeline::Program(signals) if signals.len() <= KEPT_SIGNALS));
    }
}
