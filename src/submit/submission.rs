//! What a queue needs of the arguments of `vkQueueSubmit` and `vkQueueSubmit2`, which `entry` reads in place.

use std::ops::Range;

use ash::vk;

use crate::{error::Result, record::Finished};

/// A semaphore, and its value if it is a timeline.
pub type Operation = (vk::Semaphore, u64);

/// The batches of one call, by index. Nothing is copied for a batch that has no cut.
pub trait Submission {
    fn batch_count(&self) -> usize;
    fn waits(&self, batch: usize) -> impl Iterator<Item = Operation>;
    fn buffers(&self, batch: usize) -> impl Iterator<Item = (vk::CommandBuffer, Option<&Finished>)>;
    fn signals(&self, batch: usize) -> impl Iterator<Item = Operation>;
    /// Sends batches down as they are.
    fn forward(&self, batches: Range<usize>, fence: vk::Fence) -> Result<()>;
    /// Sends a part of a batch down, by the command that the program used.
    fn submit_part(&self, batch: usize, part: &BatchPart, fence: vk::Fence) -> Result<()>;
}

/// What of a batch lies between two hops. Its waits and signals cover all commands, since a launch has no stage.
#[derive(Default)]
pub struct BatchPart {
    pub waits: Vec<Operation>,
    pub buffers: Vec<vk::CommandBuffer>,
    pub signals: Vec<Operation>,
    pub is_last: bool,
}
