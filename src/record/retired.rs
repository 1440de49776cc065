//! Puts off the destruction of objects that a state log may still name.
//!
//! A program may destroy a layout or a template as soon as the command that names it is recorded. The layer records
//! that command again after a cut, so the object has to last until the recording ends. Counting references would slow
//! every bind. Instead, an object waits for all the recordings that were under way when it was destroyed.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use ash::vk;
use parking_lot::Mutex;

use crate::next::Next;

/// It was made with no allocation callbacks, since some other call of the program's may be the one to destroy it.
#[derive(Clone, Copy)]
pub enum Replayed {
    PipelineLayout(vk::PipelineLayout),
    /// A bind with no pipeline layout names these in its chain.
    SetLayout(vk::DescriptorSetLayout),
    Template(vk::DescriptorUpdateTemplate),
}

pub struct Retired {
    next: Arc<Next>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Goes up with each object that has to wait.
    epoch: u64,
    /// How many of the recordings under way began to log state in each epoch.
    holds: BTreeMap<u64, usize>,
    /// Each with the last epoch whose recordings may name it, the oldest first.
    waiting: VecDeque<(u64, Replayed)>,
}

/// While it lives, no object that is retired from now on is destroyed.
pub struct Hold {
    retired: Arc<Retired>,
    epoch: u64,
}

impl Retired {
    pub fn new(next: Arc<Next>) -> Self {
        Self { next, state: Mutex::default() }
    }

    pub fn hold(self: &Arc<Self>) -> Hold {
        let mut state = self.state.lock();
        let epoch = state.epoch;
        *state.holds.entry(epoch).or_default() += 1;
        Hold { retired: self.clone(), epoch }
    }

    /// Takes an object that the program has just destroyed.
    pub fn retire(&self, object: Replayed) {
        let mut state = self.state.lock();
        if state.holds.is_empty() {
            drop(state);
            return self.destroy(object);
        }
        let epoch = state.epoch;
        state.waiting.push_back((epoch, object));
        state.epoch += 1;
    }

    fn destroy(&self, object: Replayed) {
        let device = &self.next.core;
        // SAFETY: the program has given the object up, no recording can name it any more, and it has no callbacks.
        unsafe {
            match object {
                Replayed::PipelineLayout(layout) => device.destroy_pipeline_layout(layout, None),
                Replayed::SetLayout(layout) => device.destroy_descriptor_set_layout(layout, None),
                Replayed::Template(template) => device.destroy_descriptor_update_template(template, None),
            }
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = self.retired.state.lock();
        match state.holds.get_mut(&self.epoch) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(state.holds.remove(&self.epoch)),
        }
        let oldest = state.holds.keys().next().copied().unwrap_or(u64::MAX);
        let due = state.waiting.partition_point(|&(epoch, _)| epoch < oldest);
        let objects: Vec<_> = state.waiting.drain(..due).collect();
        drop(state);
        objects.into_iter().for_each(|(_, object)| self.retired.destroy(object));
    }
}
