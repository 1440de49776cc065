//! The CUDA driver API, from NVIDIA's library or from softcuda. Each object releases itself on drop.
//!
//! It knows nothing of Vulkan but its error codes.

mod allocation;
mod compiled;
mod context;
mod event;
mod graph;
mod host_ranges;
mod image;
mod library;
mod memory;
mod module;
mod stream;
mod table;

pub use allocation::Allocation;
pub use compiled::Compiled;
pub use context::Context;
pub use event::Event;
pub use graph::Graph;
pub use host_ranges::HostRange;
pub use image::{Array, ExternalMemory, ImageObject, Levels, Placement};
pub use library::{Device, Library};
pub use memory::{Mapping, Reservation};
pub use module::{Function, Module};
pub use stream::{ExternalSemaphore, Launch, Stream};
